package bus

import (
	"context"
	"fmt"
	"sync"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/databus"
)

// cause is the message whose handler is sending. A message that it sends is
// named after it, so that a retry repeats the IDs and an inbox can drop the
// repeats, while no two different messages share one.
type cause struct {
	context.Context
	endpoint databus.Destination
	id       string
	sends    *handlerSends
	handling *handling

	mu   sync.Mutex
	sent map[string]int // how often each content went to each destination
}

type causeKey struct{}

func (c *cause) Value(key any) any {
	if key == (causeKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func causeOf(ctx context.Context) *cause {
	c, _ := ctx.Value(causeKey{}).(*cause)
	return c
}

func (c *cause) deriver(to databus.Destination, kind, variant string) func(digest string) uuid.UUID {
	return func(digest string) uuid.UUID {
		content := fmt.Sprintf("%s %q %s %s", to, kind, variant, digest)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.sent == nil {
			c.sent = map[string]int{}
		}
		c.sent[content]++
		return databus.MessageUUID(fmt.Sprintf("%s %q %s %d", c.endpoint, c.id, content, c.sent[content]))
	}
}
