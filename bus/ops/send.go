package ops

import (
	"cmp"
	"context"
	"errors"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/verbatim"
	"github.com/claimbus/claimbus/codec"
)

var errNoBus = errors.New("this needs a Config.Bus")

// Message is a message for which there is no Go type at hand.
type Message struct {
	// Type is the name that its handler takes, as [bus.TypeName] gives it.
	Type string
	// ContentType defaults to JSON, which is checked, and loses a byte order mark.
	ContentType string
	Body        []byte
}

// Check finds what would keep [System.Send] from sending m.
func (m Message) Check() error {
	_, err := m.checked()
	return err
}

func (m Message) checked() (_ Message, err error) {
	if m.Type == "" {
		return m, errors.New("the message has no type")
	}
	m.ContentType = cmp.Or(m.ContentType, codec.JSON.ContentType())
	m.Body, err = verbatim.Check(m.ContentType, m.Body)
	return m, err
}

// Send sends m to a queue, as [bus.Bus.Send] would send a value that encodes to it.
func (s *System) Send(ctx context.Context, queue string, m Message, options ...bus.SendOption) (id string, err error) {
	if s.Bus() == nil {
		return "", errNoBus
	}
	m, err = m.checked()
	if err != nil {
		return "", err
	}
	typed := []bus.SendOption{bus.WithSerializer(verbatim.Serializer(m.ContentType)), func(out *bus.Outgoing) { out.Type = m.Type }}
	return s.Bus().Send(ctx, queue, append([]byte{}, m.Body...), append(typed, options...)...)
}
