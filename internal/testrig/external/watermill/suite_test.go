package watermill_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/ThreeDotsLabs/watermill/pubsub/tests"

	"github.com/claimbus/claimbus/blobstore/memstore"
	claimcheck "github.com/claimbus/claimbus/databus/watermill"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

const limit = 64 << 10

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func decorate(t *testing.T, d claimcheck.Decorators, pub message.Publisher, sub message.Subscriber) (message.Publisher, message.Subscriber) {
	pub, err := d.Publisher(pub)
	check(t, err)
	sub, err = d.Subscriber(sub)
	check(t, err)
	return pub, sub
}

// inBothWays runs a suite with its messages untouched, and with all of them in the
// store. They are smaller than any claim, so no limit alone would put them there.
func inBothWays(t *testing.T, suite func(*testing.T, claimcheck.Decorators)) {
	onlyStoredFits := func(m *message.Message) int {
		if bytes.Contains(m.Payload, []byte("layers=stored")) {
			return claimcheck.Size(m)
		}
		return limit + 1
	}
	for name, size := range map[string]func(*message.Message) int{"Untouched": nil, "Stored": onlyStoredFits} {
		d := claimcheck.Decorators{Store: memstore.New(), Limit: limit, Size: size}
		t.Run(name, func(t *testing.T) { suite(t, d) })
		blobs := 0
		for _, err := range d.Store.Walk(t.Context(), "") {
			check(t, err)
			blobs++
		}
		if (blobs > 0) != (size != nil) {
			t.Errorf("%s: the store has %d blobs", name, blobs)
		}
	}
}

func TestWatermillsSuiteOnGoChannel(t *testing.T) {
	inBothWays(t, func(t *testing.T, d claimcheck.Decorators) {
		features := tests.Features{ExactlyOnceDelivery: true, RequireSingleInstance: true, ForceShort: true}
		tests.TestPubSub(t, features, func(t *testing.T) (message.Publisher, message.Subscriber) {
			broker := gochannel.NewGoChannel(gochannel.Config{OutputChannelBuffer: 1000, Persistent: true}, nil)
			return decorate(t, d, broker, broker)
		}, nil)
	})
}

func connect(t *testing.T, url, group string) (message.Publisher, message.Subscriber) {
	config := amqp.NewNonDurablePubSubConfig(url, amqp.GenerateQueueNameTopicNameWithSuffix(group))
	config.Publish.ConfirmDelivery = true
	pub, err := amqp.NewPublisher(config, watermill.NopLogger{})
	check(t, err)
	sub, err := amqp.NewSubscriber(config, watermill.NopLogger{})
	check(t, err)
	// The suite leaves some open, and the driver has a data race when its server stops.
	t.Cleanup(func() { check(t, errors.Join(pub.Close(), sub.Close())) })
	return pub, sub
}

func TestWatermillOnRabbitMQ(t *testing.T) {
	url := testsvc.StartRabbitMQ(t, "max_message_size = 65536").URL
	t.Run("Router", func(t *testing.T) { testRouter(t, url) })
	inBothWays(t, func(t *testing.T, d claimcheck.Decorators) {
		inGroup := func(t *testing.T, group string) (message.Publisher, message.Subscriber) {
			pub, sub := connect(t, url, group)
			return decorate(t, d, pub, sub)
		}
		features := tests.Features{
			ConsumerGroups: true, GuaranteedOrder: true, GuaranteedOrderWithSingleSubscriber: true, Persistent: true, ForceShort: true,
		}
		tests.TestPubSub(t, features, func(t *testing.T) (message.Publisher, message.Subscriber) { return inGroup(t, "suite") }, inGroup)
	})
}
