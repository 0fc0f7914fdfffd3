package console

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

const (
	// maxRestored is the largest payload that a page restores without being asked to.
	maxRestored = 32 << 20
	maxStreams  = 1000 // that a page lists
)

var errNoLetter = &refusal{http.StatusNotFound, "This letter is gone",
	"It was replayed, archived or discarded, or its time in the archive has ended. The record of actions says who changed what."}

type letterPage struct {
	Key       string
	Archived  bool
	CanReplay bool
	// Unreadable says why there is no Message.
	Unreadable       error
	Message          *deadletter.Message
	Headers, Framing []header // the sender's, and the bus's own
	Size             int64    // of the body
	TooLarge         bool     // to restore unasked
	PayloadErr       error
	Body             preview
	Streams          []stream
	StreamCount      int
}

type header struct{ Name, Value string }

type stream struct {
	Pointer string
	Size    int64
}

func (r *request) letterKey() (ledger.LetterKey, error) {
	key, ok := ledger.ParseLetterKey(r.Form.Get("key"))
	if !ok {
		return key, badRequest("%.200q is not the key of a letter.", r.Form.Get("key"))
	}
	return key, nil
}

// openLetter reads the letter that the request names.
func (c *Console) openLetter(r *request) (*deadletter.Message, error) {
	key, err := r.letterKey()
	if err != nil {
		return nil, err
	}
	m, err := c.system.Letters().Show(r.Context(), key.String())
	if errors.Is(err, blobstore.ErrNotFound) {
		return nil, errNoLetter
	}
	return m, err
}

// restore fetches a payload. Requests take turns, since one may be very large.
func (c *Console) restore(r *request, m *deadletter.Message) (deadletter.Payload, error) {
	if !r.user.CanSeePayloads {
		return deadletter.Payload{}, errNoPayloads
	}
	if bodySize(m) > maxEditable {
		select {
		case c.restoring <- struct{}{}:
			defer func() { <-c.restoring }()
		case <-r.Context().Done():
			return deadletter.Payload{}, r.Context().Err()
		}
	}
	return m.Payload(r.Context())
}

func bodySize(m *deadletter.Message) int64 {
	summary, _ := m.Envelope.Summary() // restoring reports a bad one
	return summary.Size
}

func (c *Console) showLetter(r *request) error {
	key, err := r.letterKey()
	if err != nil {
		return err
	}
	p := letterPage{Key: key.String(), Archived: key.Archived(), CanReplay: c.system.Bus() != nil}
	m, err := c.openLetter(r)
	if errors.Is(err, databus.ErrCorrupt) || errors.Is(err, codec.ErrUnknownKey) || errors.Is(err, databus.ErrNewerFormat) {
		p.Unreadable = err
		return r.render("letter", frame{Title: "Unreadable letter", Section: "letters"}, p)
	} else if err != nil {
		return err
	}
	p.Message = m
	for _, name := range slices.Sorted(maps.Keys(m.Envelope.Headers)) {
		if h := (header{name, m.Envelope.Headers[name]}); wire.Reserved(name) {
			p.Framing = append(p.Framing, h)
		} else {
			p.Headers = append(p.Headers, h)
		}
	}
	p.Size = bodySize(m)
	p.TooLarge = p.Size > maxRestored && !r.Form.Has("restore")
	if r.user.CanSeePayloads && !p.TooLarge {
		p.setPayload(c.restore(r, m))
	}
	return r.render("letter", frame{Title: clip(80, m.ID), Section: "letters"}, p)
}

func (p *letterPage) setPayload(payload deadletter.Payload, err error) {
	if err != nil {
		p.PayloadErr = err
		return
	}
	p.Size = int64(len(payload.Body))
	p.Body = previewOf(payload.Body, maxShown)
	p.StreamCount = len(payload.Streams)
	for _, pointer := range slices.Sorted(maps.Keys(payload.Streams))[:min(p.StreamCount, maxStreams)] {
		p.Streams = append(p.Streams, stream{pointer, payload.Streams[pointer].Size()})
	}
}

var unsafeInFileName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// download sends a body, or with "blob" one of its streams. Whatever the message
// says of its type, a browser saves it and never shows or runs it.
func (c *Console) download(r *request) error {
	if !r.user.CanSeePayloads {
		return errNoPayloads
	}
	m, err := c.openLetter(r)
	if err != nil {
		return err
	}
	payload, err := c.restore(r, m)
	if err != nil {
		return err
	}
	var content io.Reader = bytes.NewReader(payload.Body)
	name, extension := m.ID, ".bin"
	if r.Form.Has("blob") {
		blob, ok := payload.Streams[r.Form.Get("blob")]
		if !ok {
			return &refusal{http.StatusNotFound, "There is no such blob", "The letter's page lists those that it has."}
		}
		opened, err := blob.Open(r.Context())
		if err != nil {
			return err
		}
		defer opened.Close()
		content = opened
		name += r.Form.Get("blob")
	} else if isJSON(m) {
		extension = ".json"
	}
	name = strings.Trim(unsafeInFileName.ReplaceAllString(clip(120, "letter-"+name), "-"), "-") + extension
	r.w.Header().Set("Content-Type", "application/octet-stream")
	r.w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": name}))
	r.w.Header().Set("Content-Security-Policy", "sandbox; default-src 'none'")
	// A blob is verified at its end. With no Content-Length, breaking off there
	// makes the download fail, and not leave a whole file that is wrong.
	if _, err := io.Copy(r.w, content); err != nil {
		panic(http.ErrAbortHandler)
	}
	return nil
}

func isJSON(m *deadletter.Message) bool { return m.Envelope.ContentType == codec.JSON.ContentType() }
