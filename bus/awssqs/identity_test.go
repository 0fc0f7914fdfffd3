package awssqs_test

import (
	"path"
	"strings"

	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
)

func testIdentity(f *fixture) {
	identify := func(c *Client, to transport.Address) string {
		broker, err := c.Transport.(transport.BrokerIdentifier).IdentifyBroker(f.Ctx, to)
		Must(f.T, err)
		return broker.ID
	}
	queue, url := f.createQueue(nil)
	account := path.Base(path.Dir(url))
	otherAddress := Open(f.T, startProxy(f.T, f.server).url)
	for _, got := range []string{
		identify(f.Client, queue), identify(otherAddress, queue), identify(f.Client, transport.Address{Name: url}),
		identify(f.Client, transport.Address{Name: Name(), Topic: true}),
	} {
		if want := "sqs/us-east-1/" + account; got != want {
			f.T.Errorf("the broker is %s, want %s", got, want)
		}
	}
	elsewhere := transport.Address{Name: "arn:aws:sns:us-east-1:111122223333:paid", Topic: true}
	if got := identify(f.Client, elsewhere); !strings.HasSuffix(got, "/111122223333") {
		f.T.Errorf("another account's topic is on %s", got)
	}
}
