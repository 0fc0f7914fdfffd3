package cloudevents_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/foreign/foreigntest"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestEventsFromTheOfficialSDK(t *testing.T) {
	produce := exec.Command(testsvc.Python(t, "cloudevents-2.2.0", "cloudevents==2.2.0"), "-I", "testdata/produce.py")
	produce.Stderr = os.Stderr
	out, err := produce.Output()
	if err != nil {
		t.Fatal(err)
	}
	var messages []struct {
		Name, Kind string
		transport.Envelope
	}
	if err := json.Unmarshal(out, &messages); err != nil || len(messages) != 24 {
		t.Fatalf("%d messages, %v", len(messages), err)
	}
	for _, m := range messages {
		t.Run(m.Name, func(t *testing.T) {
			switch m.Kind {
			case "json":
				checkEvent(t, foreigntest.Deliver[Order](t, config, m.Envelope).Handled(t), func(got Order) bool { return got == anOrder })
			case "text":
				checkEvent(t, foreigntest.Deliver[string](t, config, m.Envelope, alias).Handled(t), func(got string) bool { return got == `say "größe"` })
			default:
				checkEvent(t, foreigntest.Deliver[[]byte](t, config, m.Envelope, alias).Handled(t), func(got []byte) bool { return string(got) == "\x00\xff" })
			}
		})
	}
}

func checkEvent[T any](t *testing.T, m bus.Message[T], isRight func(T) bool) {
	t.Helper()
	if !isRight(m.Body) || m.ID != "https://shop.example/a%20b#1 of 100%" || m.Type != orderType ||
		!m.Sent.Equal(time.Date(2020, 3, 4, 5, 6, 7, 0, time.UTC)) || m.Headers["ce-subject"] != "größe" || m.Headers["ce-priority"] != "5" {
		t.Errorf("got %+v", m)
	}
}
