package console

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/bus/deadletter"
)

// maxEditable is the longest text that the editor takes.
const maxEditable = 1 << 20

// editor is a letter as a form shows it.
type editor struct {
	Message       *deadletter.Message
	Body, Headers string
	// BodyFixed says why the body cannot be edited, if it cannot.
	BodyFixed string
	// FixedHeaders do not fit on a line of text. They are sent as they are.
	FixedHeaders map[string]string
	HasStreams   bool
	Problem      string // with what was entered

	indented bool // Body is JSON that was compact
	crlf     bool // the body's lines end in CRLF
}

func (c *Console) openEditor(r *request) (*editor, error) {
	switch {
	case !r.user.CanChange:
		return nil, errReadOnly
	case !r.user.CanSeePayloads:
		return nil, errNoPayloads
	case c.system.Bus() == nil:
		return nil, errNoBroker
	}
	m, err := c.openLetter(r)
	if err != nil {
		return nil, err
	}
	e := &editor{Message: m, FixedHeaders: map[string]string{}}
	editable := map[string]string{}
	for name, value := range m.UserHeaders() {
		if name != "" && !strings.Contains(name, ":") && fitsLine(name) && fitsLine(value) {
			editable[name] = value
		} else {
			e.FixedHeaders[name] = value
		}
	}
	e.Headers = formatHeaders(editable)
	if bodySize(m) > maxEditable {
		e.BodyFixed = "The body is too large to edit here."
		return e, nil
	}
	e.setBody(c.restore(r, m))
	return e, nil
}

func (e *editor) setBody(payload deadletter.Payload, err error) {
	if err != nil {
		e.BodyFixed = "The body cannot be restored. " + sentence(err)
		return
	}
	text := string(payload.Body)
	shown := previewOf(payload.Body, maxEditable)
	e.HasStreams = len(payload.Streams) > 0
	e.crlf = strings.Contains(text, "\r")
	switch {
	case shown.Binary:
		e.BodyFixed = "The body is not text."
	case shown.Indented && !shown.Cut && isJSON(e.Message):
		e.Body = shown.Text
		e.indented = true
	case e.withLineEnds(withoutCR(text)) != text || strings.Contains(withoutCR(text), "\r"):
		e.BodyFixed = "The body has line ends that a browser would change."
	default:
		e.Body = withoutCR(text)
	}
}

// withoutCR undoes what a browser does to the lines of a form.
func withoutCR(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

func (e *editor) withLineEnds(text string) string {
	if e.crlf {
		return strings.ReplaceAll(text, "\n", "\r\n")
	}
	return text
}

func fitsLine(text string) bool {
	return utf8.ValidString(text) && text == strings.TrimSpace(text) && !strings.ContainsFunc(text, unicode.IsControl)
}

func formatHeaders(headers map[string]string) string {
	var out []string
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		out = append(out, name+": "+headers[name])
	}
	return strings.Join(out, "\n")
}

func parseHeaders(text string) (map[string]string, error) {
	headers := map[string]string{}
	for i, line := range lines(text) {
		name, value, found := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		_, repeated := headers[name]
		switch {
		case strings.TrimSpace(line) == "":
		case !found || name == "":
			return nil, fmt.Errorf(`line %d of the headers is not "name: value"`, i+1)
		case repeated:
			return nil, fmt.Errorf("line %d of the headers repeats %.80q", i+1, name)
		default:
			headers[name] = strings.TrimSpace(value)
		}
	}
	return headers, nil
}

// change is an edit, with its differences.
type change struct {
	edit          deadletter.Edit
	Body, Headers []diffLine
}

// changeTo leaves what was not touched out of the edit, so that it is sent byte for byte.
func (e *editor) changeTo(body, headerLines string) (*change, error) {
	headers, err := parseHeaders(headerLines)
	if err != nil {
		return nil, err
	}
	ch := &change{Headers: diff(e.Headers, formatHeaders(headers))}
	if ch.Headers != nil {
		ch.edit.Headers = maps.Clone(e.FixedHeaders)
		maps.Copy(ch.edit.Headers, headers)
	}
	if e.BodyFixed == "" && body != e.Body {
		ch.Body = diff(e.Body, body)
		ch.edit.Body = []byte(e.withLineEnds(body))
		if compact := jsontext.Value(body); e.indented && compact.Compact() == nil {
			ch.edit.Body = compact
		}
	}
	if ch.Body == nil && ch.Headers == nil {
		return nil, errors.New("nothing differs from the letter; to send it as it is, go back and replay it")
	}
	return ch, nil
}

func (c *Console) showEditor(r *request) error {
	e, err := c.openEditor(r)
	if err != nil {
		return err
	}
	return r.render("edit", frame{Title: "Edit and replay", Section: "letters"}, e)
}

// proposeEdit shows the form again, with what was typed, if that is not valid.
func (c *Console) proposeEdit(r *request) error {
	e, err := c.openEditor(r)
	if err != nil {
		return err
	}
	if !r.PostForm.Has("headers") || e.BodyFixed == "" && !r.PostForm.Has("body") {
		return badRequest("The form has no headers or no body.")
	}
	if e.BodyFixed != "" && r.PostForm.Has("body") {
		return &refusal{http.StatusConflict, "The body cannot be edited", e.BodyFixed + " Nothing was changed."}
	}
	body, headers := withoutCR(r.PostForm.Get("body")), withoutCR(r.PostForm.Get("headers"))
	ch, problem := e.changeTo(body, headers)
	if problem == nil {
		_, problem = c.system.Letters().Edit(r.Context(), c.system.Bus(), e.Message.Key, ch.edit, deadletter.Options{DryRun: true})
	}
	if problem != nil {
		e.Body = body
		e.Headers = headers
		e.Problem = sentence(problem)
		return r.render("edit", frame{Title: "Edit and replay", Section: "letters", status: http.StatusUnprocessableEntity}, e)
	}
	return c.offer(r, &plan{
		Verb: verbs["edit"], keys: []string{e.Message.Key}, Samples: []sample{sampleOf(e.Message.Letter)}, Change: ch,
		Back: letterLink(e.Message.Key),
	})
}
