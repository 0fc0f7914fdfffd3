package console_test

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/console"
)

func TestAConsoleNeedsAnAuthorizer(t *testing.T) {
	if _, err := console.New(console.Config{Store: memstore.New()}); err == nil {
		t.Error("it was made without one")
	}
}

func TestEveryPageShowsTheSystem(t *testing.T) {
	s := newSystem(t)
	key := s.kill("order-1", Order{Fault: "card 17 <b>declined"}, bus.WithHeader("Tenant", "Acme"))
	for page, text := range map[string]string{
		"": "card <n> <b>declined", "queues": "billing", "letters": "1 cause", "letters?header=tenant:+ACME": "order-1",
		"letters?q=absent": "No letter matches", "letters?in=archive": "The archive is empty", "storage": "No blobs",
		"actions": "No actions yet", "find?id=order-1": "On billing", withKey("letter", key): `"Fault": "card`, withKey("edit", key): "Tenant: Acme",
	} {
		if a := s.await(page, text); strings.Contains(a.raw, "<b>declined") || !strings.Contains(a.header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%q has a message's markup, or no policy", page)
		}
	}
}

func TestAnActionIsForTheLettersThatWereConfirmed(t *testing.T) {
	s := newSystem(t)
	s.kill("early", Order{Fault: "declined"})
	s.await("letters", "data-complete")
	proposal := s.ask("propose", url.Values{"action": {"discard"}, "scope": {"all"}, "filter": {"error=declined"}})
	s.kill("late", Order{Fault: "declined"})
	s.await(s.confirm(proposal), "Discarded 1 of 1 letter")
	if left := s.stored(false); !slices.Equal(left, []string{"late"}) {
		t.Errorf("left: %v", left)
	}
	s.await("actions", "Error has “declined”")
}

func TestAReplayReportsWhatDiedAgain(t *testing.T) {
	s := newSystem(t)
	key := s.kill("order-1", Order{Fault: "declined"})
	s.await(s.confirm(s.ask("propose", url.Values{"action": {"replay"}, "key": {key}})), "1 message died again")
}

func TestARefusedRequestChangesNothing(t *testing.T) {
	s := newSystem(t)
	key := s.kill("order-1", Order{Fault: "declined"})
	discard := url.Values{"action": {"discard"}, "key": {key}}
	start := url.Values{"id": {s.ask("propose", discard).url.Query().Get("id")}}
	viewer := console.User{Name: operator.Name}
	for name, c := range map[string]struct {
		user    console.User
		page    string
		form    url.Values
		headers []string
		status  int
	}{
		"no name":           {console.User{CanChange: true}, "start", start, nil, 403},
		"read-only":         {viewer, "start", start, nil, 403},
		"somebody else's":   {console.User{Name: "other", CanChange: true}, "start", start, nil, 403},
		"another site":      {operator, "start", start, []string{"Sec-Fetch-Site", "cross-site"}, 403},
		"another host":      {operator, "start", start, []string{"Host", "other.example.com"}, 421},
		"a listed host":     {operator, "letters", nil, []string{"Host", "OPS.example.com:443"}, 200},
		"a change by GET":   {operator, "start?" + start.Encode(), nil, nil, 405},
		"a download":        {viewer, withKey("download", key), nil, nil, 403},
		"a blind edit":      {console.User{Name: "other", CanChange: true}, withKey("edit", key), nil, nil, 403},
		"a mistyped filter": {operator, "propose", url.Values{"action": {"discard"}, "scope": {"all"}, "filter": {"queu=x"}}, nil, 400},
		"no selection":      {operator, "propose", url.Values{"action": {"discard"}}, nil, 400},
		"a bad key":         {operator, withKey("letter", "marks/x"), nil, nil, 400},
		"a bad page":        {operator, "letters?page=-1", nil, nil, 400},
		"bad JSON":          {operator, withKey("edit", key), url.Values{"body": {"{"}, "headers": {""}}, nil, 422},
		"an unknown page":   {operator, "nothing", nil, nil, 404},
		"an unknown job":    {operator, "start", url.Values{"id": {"x"}}, nil, 404},
	} {
		s.user.Store(&c.user)
		if a := s.ask(c.page, c.form, c.headers...); a.status != c.status || !a.has("<h1>") {
			t.Errorf("%s: got %d, want %d\n%s", name, a.status, c.status, a.raw)
		}
	}
	s.user.Store(&viewer)
	if a := s.await(withKey("letter", key), "You may not see payloads"); a.has("Fault") {
		t.Error("a viewer sees the payload")
	}
	if !s.ask("job?"+start.Encode(), nil).has("Discard 1 letter?") || len(s.stored(false)) != 1 {
		t.Error("the job was started")
	}
}
