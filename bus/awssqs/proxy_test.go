package awssqs_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/claimbus/claimbus/bus/internal/queuetest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// proxy stands before an emulator. It fails the test when a request breaks a
// documented limit that the emulators let pass, counts calls, and plays faults.
type proxy struct {
	url string // of a transport

	mu     sync.Mutex
	calls  map[string]int
	faults map[string]http.HandlerFunc
}

func startProxy(t *testing.T, server testsvc.SQS) *proxy {
	target, err := url.Parse(server.Endpoint)
	queuetest.Must(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	p := &proxy{calls: map[string]int{}, faults: map[string]http.HandlerFunc{}}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		action, problem := check(r, body)
		if problem != "" {
			t.Errorf("AWS would refuse this %s: %s", action, problem)
		}
		p.mu.Lock()
		p.calls[action]++
		fault := p.faults[action]
		p.mu.Unlock()
		if fault != nil {
			fault(w, r)
		} else {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	p.url = "sqs://?region=us-east-1&endpoint=" + front.URL
	return p
}

// fail answers an action with handler, or as usual again if that is nil.
func (p *proxy) fail(action string, handler http.HandlerFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults[action] = handler
}

func (p *proxy) count(actions ...string) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, action := range actions {
		n += p.calls[action]
	}
	return n
}

func (p *proxy) total() (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, calls := range p.calls {
		n += calls
	}
	return n
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-amz-json-1.0")
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

func refuse(status int, code string) http.HandlerFunc {
	return answer(status, fmt.Sprintf(`{"__type":"com.amazonaws.sqs#%s","message":"played"}`, code))
}

func refuseSNS(status int, code, message string) http.HandlerFunc {
	return answer(status, fmt.Sprintf("<ErrorResponse><Error><Type>Sender</Type><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", code, message))
}

type sentAttribute struct{ DataType, StringValue string }

type sentMessage struct {
	MessageBody                            string
	MessageAttributes                      map[string]sentAttribute
	DelaySeconds                           int
	MessageGroupID, MessageDeduplicationID string
}

func check(r *http.Request, body []byte) (action, problem string) {
	if action, ok := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."); ok {
		var in struct{ Entries []sentMessage }
		if action != "SendMessageBatch" {
			return action, ""
		}
		if err := json.Unmarshal(body, &in); err != nil || !utf8.Valid(body) {
			return action, "not JSON in UTF-8"
		}
		return action, checkBatch(in.Entries, 1<<20)
	}
	if r.Method != http.MethodPost {
		return r.Method + " object", ""
	}
	form, _ := url.ParseQuery(string(body))
	if action = form.Get("Action"); action != "PublishBatch" {
		return action, ""
	}
	var batch []sentMessage
	for i := 1; form.Has(fmt.Sprintf("PublishBatchRequestEntries.member.%d.Id", i)); i++ {
		entry := fmt.Sprintf("PublishBatchRequestEntries.member.%d.", i)
		m := sentMessage{MessageBody: form.Get(entry + "Message"), MessageAttributes: map[string]sentAttribute{}}
		for j := 1; form.Has(fmt.Sprintf("%sMessageAttributes.entry.%d.Name", entry, j)); j++ {
			a := fmt.Sprintf("%sMessageAttributes.entry.%d.", entry, j)
			m.MessageAttributes[form.Get(a+"Name")] = sentAttribute{form.Get(a + "Value.DataType"), form.Get(a + "Value.StringValue")}
		}
		batch = append(batch, m)
	}
	return action, checkBatch(batch, 256<<10)
}

var (
	attributeName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
	reservedName  = regexp.MustCompile(`(?i)^(aws|amazon)\.`)
	fifoToken     = regexp.MustCompile(`^[!-~]{0,128}$`)
)

func allowedText(s string) bool {
	return s != "" && utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		allowed := r == 0x9 || r == 0xA || r == 0xD || r >= 0x20 && r <= 0xD7FF || r >= 0xE000 && r <= 0xFFFD || r >= 0x10000
		return !allowed
	})
}

func checkBatch(batch []sentMessage, limit int) (problem string) {
	total := 0
	for _, m := range batch {
		total += len(m.MessageBody)
		switch {
		case !allowedText(m.MessageBody):
			return fmt.Sprintf("the body %.40q", m.MessageBody)
		case len(m.MessageAttributes) > 10:
			return "over 10 attributes"
		case m.DelaySeconds < 0 || m.DelaySeconds > 900:
			return "the delay"
		case !fifoToken.MatchString(m.MessageGroupID) || !fifoToken.MatchString(m.MessageDeduplicationID):
			return "the group or deduplication ID"
		}
		for name, a := range m.MessageAttributes {
			total += len(name) + len(a.DataType) + len(a.StringValue)
			if len(name) > 256 || !attributeName.MatchString(name) || reservedName.MatchString(name) || !allowedText(a.StringValue) {
				return fmt.Sprintf("the attribute %.40q: %.40q", name, a.StringValue)
			}
		}
	}
	if len(batch) == 0 || len(batch) > 10 || total > limit {
		return fmt.Sprintf("%d messages of %d bytes in all", len(batch), total)
	}
	return ""
}

func TestProxyChecks(t *testing.T) {
	with := func(name, value string) sentMessage {
		return sentMessage{MessageBody: "a", MessageAttributes: map[string]sentAttribute{name: {"String", value}}}
	}
	if problem := checkBatch([]sentMessage{with("n", "v")}, 9); problem != "" {
		t.Errorf("a message at the limit: %s", problem)
	}
	for _, m := range []sentMessage{{}, {MessageBody: "\x00"}, {MessageBody: "a", DelaySeconds: 901}, with("n", "vv"), with("n", ""), with(".", "v")} {
		if checkBatch([]sentMessage{m}, 9) == "" {
			t.Errorf("%+v passed", m)
		}
	}
}
