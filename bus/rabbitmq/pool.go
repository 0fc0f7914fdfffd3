package rabbitmq

import (
	"context"
	"sync"

	"github.com/claimbus/claimbus/internal/redial"
)

// receiverPool spreads receivers over as many connections as they need, since
// each takes a channel, and a connection has only channel_max of those.
type receiverPool struct {
	another func(n int) *redial.Holder[*connection]

	mu      sync.Mutex
	holders []*redial.Holder[*connection] // nil once closed
}

// admit returns the first connection with room, and a function to leave it.
func (p *receiverPool) admit(ctx context.Context) (_ *connection, leave func(), _ error) {
	for n := 0; ; n++ {
		holder, err := p.holder(n)
		if err != nil {
			return nil, nil, err
		}
		c, err := holder.Get(ctx)
		if err != nil {
			return nil, nil, err
		}
		if c.receivers.TryAcquire(1) {
			return c, sync.OnceFunc(func() { c.receivers.Release(1) }), nil
		}
	}
}

func (p *receiverPool) holder(n int) (*redial.Holder[*connection], error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holders == nil {
		return nil, redial.ErrClosed
	}
	if n == len(p.holders) {
		p.holders = append(p.holders, p.another(n+1))
	}
	return p.holders[n], nil
}

func (p *receiverPool) close() {
	p.mu.Lock()
	holders := p.holders
	p.holders = nil
	p.mu.Unlock()
	var all sync.WaitGroup
	for _, holder := range holders {
		all.Go(holder.Close)
	}
	all.Wait()
}
