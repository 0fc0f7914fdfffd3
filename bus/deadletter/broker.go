package deadletter

import (
	"context"
	"fmt"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/hourly"
	"github.com/claimbus/claimbus/internal/ledger"
)

// brokerCheck keeps one broker's letters from being replayed to another that
// shares its store. A broker whose marks were forgotten has been replaced, and
// its letters may go anywhere.
type brokerCheck struct {
	via     *bus.Bus
	answers hourly.Map[ledger.Reader, error]
}

func (c *brokerCheck) allows(ctx context.Context, l Letter) error {
	died := ledger.Reader{Holder: ledger.Holder(l.key.Endpoint), Broker: l.Broker}
	identifier, ok := c.via.Transport().(transport.BrokerIdentifier)
	answer, found := c.answers.Get(died)
	if found || !ok || l.Broker.ID == "" {
		return answer
	}
	own, err := identifier.IdentifyBroker(ctx, transport.Address{Name: l.Queue})
	if err != nil {
		return nil //nolint:nilerr // the send waits for the broker, or reports it
	}
	if l.Broker.Differs(ledger.Broker(own)) {
		namesakes, err := ledger.Of(c.via.DataBus()).Namesakes(ctx, l.key.Endpoint, ledger.Reader{Holder: died.Holder, Broker: ledger.Broker(own)})
		if err != nil {
			return err
		}
		for _, m := range namesakes {
			if !m.Broker.Differs(l.Broker) {
				answer = fmt.Errorf("the message died on another broker: %w", m.Foreign(ledger.Broker(own)))
			}
		}
	}
	c.answers.Set(died, answer)
	return answer
}
