package console_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/console"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

func (s *system) has(archived bool, want ...string) {
	s.Helper()
	if got := slices.Sorted(slices.Values(s.stored(archived))); !slices.Equal(got, want) {
		s.Errorf("the store has %q, want %q (archive: %v)", got, want, archived)
	}
}

func (s *system) awaitHandled(id string) *bus.Message[Order] {
	s.Helper()
	var m any
	clitest.Eventually(s, id+" to be handled", func() bool {
		m, _ = s.handled.Load(id)
		return m != nil
	})
	return m.(*bus.Message[Order])
}

func replayOne(b tab) {
	b.kill("order-1", Order{Fault: "card 17 declined"})
	b.open("letters")
	b.sees("card <n> declined")
	b.click("a.lead")
	b.sees("order-1")
	b.click("a.lead")
	b.sees("Payload")
	b.click("[value=replay]")
	b.click("#confirm")
	b.sees("Replayed 1 of 1 letter", "1 message died again")

	b.mended.Store(true)
	b.click("a.lead")
	b.click("[value=replay]")
	b.click("#confirm")
	b.sees("Replayed 1 of 1 letter")
	b.awaitHandled("order-1")
	b.has(false)
}

func archiveASelection(b tab) {
	for _, id := range []string{"a", "b", "c"} {
		b.kill(id, Order{Fault: "declined"})
	}
	b.open("letters?view=list")
	b.sees("3 letters")
	b.click("#all")
	b.sees("3 selected")
	b.do(chromedp.KeyEvent("jx")) // the newest is left out, by keyboard
	b.sees("2 selected")
	b.click(".selection [value=archive]")
	b.sees("Archive 2 letters?")
	b.click("#confirm")
	b.sees("Archived 2 of 2 letters")
	b.has(false, "c")
	b.has(true, "a", "b")
	b.open("letters?in=archive")
	b.sees("2 letters")
}

func discardAllThatMatch(b tab) {
	b.kill("a", Order{Fault: "declined"}, bus.WithHeader("tenant", "Acme"))
	b.kill("b", Order{Fault: "expired"}, bus.WithHeader("tenant", "Acme"))
	b.kill("c", Order{Fault: "declined"})
	b.open("letters")
	b.do(chromedp.KeyEvent("/\bacme\r")) // unlike a keyboard, chromedp types the shortcut too
	b.until(`location.search == "?q=acme"`)
	b.click("#matching [value=discard]")
	b.sees("Discard 2 letters?", "Any text has", "cannot be undone")
	b.click("#cancel")
	b.click("#matching [value=discard]")
	b.has(false, "a", "b", "c")
	b.click("#confirm")
	b.sees("Discarded 2 of 2 letters")
	b.has(false, "c")
	b.open("actions")
	b.sees("Any text has “acme”", operator.Name)
}

func editAndReplay(b tab) {
	scan := make([]byte, 3<<20)
	rand.Read(scan)
	key := b.kill("order-1", Order{Fault: "declined", Scan: databus.FromReader(bytes.NewReader(scan))}, bus.WithHeader("tenant", "Acme"))
	got := b.ask(withKey("download", key)+"&blob=/Scan", nil)
	if got.raw != string(scan) || !strings.HasPrefix(got.header.Get("Content-Disposition"), "attachment") || got.header.Get("Content-Type") != "application/octet-stream" {
		b.Errorf("the download has %d bytes, and %v", len(got.raw), got.header)
	}
	b.open(withKey("letter", key))
	b.click("#edit")
	b.replace("body", `"declined"`, `oops`)
	b.click("#review")
	b.sees("Nothing was changed")
	b.replace("body", `oops`, `""`)
	b.replace("headers", "Acme", "Beta")
	b.click("#review")
	b.until(`[...document.querySelectorAll("del, ins")].map(e => e.localName + " " + e.textContent.trim()).join("|") ==
		'del "Fault": "declined",|ins "Fault": "",|del tenant: Acme|ins tenant: Beta'`)
	b.click("#confirm")
	b.sees("Replayed 1 of 1 letter")
	if m := b.awaitHandled("order-1"); m.Headers["tenant"] != "Beta" || m.Body.Scan.Size() != int64(len(scan)) {
		b.Errorf("got %+v", m)
	}
	b.has(false)
	b.has(true, "order-1")
}

func stopAReplay(b tab) {
	b.broker.down.Store(true)
	b.putLetter(ledger.Letter{ID: "order-1", Queue: "billing", State: ledger.Dead, Time: time.Now()}, &databus.Envelope{ID: "order-1"})
	b.open("letters")
	b.click("#matching [value=replay]")
	b.click("#confirm")
	b.sees("Replaying 1 letter")
	b.click("#stop")
	b.sees("Stopped by operator", "Replayed 0 of 1 letter")
	b.has(false, "order-1")
	b.open("")
	b.sees("Top causes")
}

func aViewerIsRefused(b tab) {
	key := b.kill("order-1", Order{Fault: "declined", Note: "private"})
	b.open(withKey("letter", key))
	b.user.Store(&console.User{Name: "viewer"})
	b.click("[value=discard]")
	b.sees("You may only look")
	b.open(withKey("letter", key))
	b.sees("You may not see payloads")
	b.until(`!document.querySelector("form, #download") && !document.body.textContent.includes("private")`)
	b.user.Store(&console.User{})
	b.open("letters")
	b.sees("You may not use this console")
	b.has(false, "order-1")
}

func anotherSiteIsRefused(b tab) {
	key := b.kill("order-1", Order{Fault: "declined"})
	id := b.ask("propose", url.Values{"action": {"discard"}, "key": {key}}).url.Query().Get("id")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `<!doctype html><form method="post" action="%sstart"><button name="id" value="%s">Go</button></form>`, b.url, id)
	}))
	defer other.Close()
	b.do(chromedp.Navigate(other.URL))
	b.click("button")
	b.sees("The request came from another site")
	b.has(false, "order-1")
}

func markupStaysText(b tab) {
	const markup = `"'></textarea></title></pre><i id=bad>`
	b.user.Store(&console.User{Name: "user" + markup, CanChange: true, CanSeePayloads: true})
	id := "id" + markup
	key := b.putLetter(ledger.Letter{
		ID: id, Type: "type" + markup, Queue: "queue" + markup, Topic: "topic" + markup, State: ledger.Dead, Time: time.Now(),
		Reason: "reason" + markup, Error: "error" + markup, Stack: "stack" + markup, Host: "host" + markup, TraceID: "trace" + markup,
		Failures: []ledger.Failure{{Error: "attempt" + markup}},
	}, &databus.Envelope{
		ID: id, ContentType: "content" + markup, Headers: map[string]string{"name" + markup: "value" + markup}, Body: []byte("body" + markup),
	})
	shows := func(fields string) {
		b.Helper()
		for field := range strings.FieldsSeq(fields) {
			b.sees(field + markup)
		}
		b.until(`!document.querySelector("i, #bad")`)
	}
	for page, fields := range map[string]string{
		"": "user error queue type reason", "letters": "error queue type reason", "queues": "user", "storage": "user",
		"letters?q=" + url.QueryEscape(markup): "id error queue type reason", "find?id=" + url.QueryEscape(id): "queue error",
		"letters?" + url.QueryEscape("<i>") + "=1": "user",
		withKey("letter", key):                     "id type queue topic reason error stack host trace attempt content name value body",
	} {
		b.open(page)
		shows(fields)
	}
	b.open(withKey("edit", key))
	shows("id error")
	b.replace("body", "body", "edited")
	b.click("#review")
	shows("body edited")
	b.open("letters?id=" + url.QueryEscape(id))
	b.click("#matching [value=archive]")
	b.click("#confirm")
	b.sees("Archived 1 of 1 letter")
	b.open("actions")
	shows("id user")
}
