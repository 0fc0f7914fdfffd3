package kafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func loginURL(s testsvc.SecureKafka, user, password, mechanism string) string {
	return fmt.Sprintf("kafka://%s:%s@%s?sasl=%s&cacertfile=%s&partitions=1", user, password, s.SASLAddress, mechanism, s.CAFile)
}

func testLogins(f *fixture, s testsvc.SecureKafka) {
	queue := f.queue(f.open())
	urls := []string{fmt.Sprintf("kafka://%s?cacertfile=%s&certfile=%s&keyfile=%s", s.TLSAddress, s.CAFile, s.CertFile, s.KeyFile)}
	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		urls = append(urls, loginURL(s, "admin", testsvc.KafkaPassword, mechanism))
		wrong := f.openURL(loginURL(s, "admin", testsvc.KafkaPassword+"x", mechanism))
		err := f.trySend(wrong, queue, numbered(0, 1))
		f.wantError(err, transport.ErrDenied, "refused the user name or password")
		if errors.Is(err, transport.ErrOutcomeUnknown) {
			f.Errorf("a refused login leaves a doubt: %v", err)
		}
	}
	for n, url := range urls {
		tr := f.openURL(url)
		f.send(tr, queue, numbered(n, n+1))
		f.expect(f.receiver(tr, queue), fmt.Sprint(n))
		f.must(tr.Close())
	}

	f.wantError(f.openURL("kafka://"+s.TLSAddress+"?tls=true").Ping(f.ctx), transport.ErrDenied, "certificate is not trusted")
	f.wantError(f.openURL("kafka://"+s.TLSAddress+"?cacertfile="+s.CAFile).Ping(f.ctx), transport.ErrDenied, "check certfile and keyfile")
	f.wantError(f.openURL("kafka://"+s.SASLAddress+"?cacertfile="+s.CAFile).Ping(f.ctx), transport.ErrUnavailable, "SASL")
	f.wantError(f.openURL("kafka://"+s.TLSAddress).Ping(f.ctx), transport.ErrUnavailable, "TLS")
	f.wantError(f.openURL("kafka://"+s.Address+"?tls=true").Ping(f.ctx), transport.ErrUnavailable, "TLS")
}

// allow gives the user app operations on the topics, or the group, with a prefix.
func (f *fixture) allow(acl *kadm.ACLBuilder, operations ...kadm.ACLOperation) {
	f.Helper()
	acl.Allow("User:app").AllowHosts("*").ResourcePatternType(kadm.ACLPatternPrefixed).Operations(operations...)
	results, err := f.admin.CreateACLs(f.ctx, acl)
	f.must(err)
	for _, result := range results {
		f.must(result.Err)
	}
	f.eventually("the broker has the ACLs", func() bool {
		described, err := f.admin.DescribeACLs(f.ctx, acl)
		return err == nil && !slices.ContainsFunc(described, func(d kadm.DescribeACLsResult) bool { return len(d.Described) == 0 })
	})
}

func topics(prefixes ...string) *kadm.ACLBuilder { return kadm.NewACLs().Topics(prefixes...) }

// testPermissions grants what the documents list, one role after another.
func testPermissions(f *fixture, s testsvc.SecureKafka) {
	registry := uniqueName()
	asApp := func() *Transport {
		return f.openURL(loginURL(s, "app", testsvc.KafkaPassword, "plain") + "&keep=1ms&registry=" + registry)
	}
	operator, topic := f.open("registry="+registry), uniqueName()
	queue := f.queue(operator, topic)
	f.wantError(f.trySend(asApp(), queue, numbered(0, 1)), transport.ErrDenied, "lacks an ACL on the topic")

	// A sender with Write alone has to guess the limit.
	f.allow(topics(queue, topic), kadm.OpWrite)
	f.set(queue, "max.message.bytes", "200000")
	sender := f.bus(bus.Config{Transport: asApp(), NoDeclare: true})
	large := order{Number: 1, Data: make([]byte, 500_000)}
	rand.Read(large.Data)
	_, err := sender.Send(f.ctx, queue, large)
	f.must(err)
	large.Number = 2
	_, err = sender.Publish(f.ctx, topic, large)
	f.must(err)

	f.allow(topics(queue, topic), kadm.OpRead)
	_, err = asApp().OpenReceiver(f.ctx, queue, 0)
	f.wantError(err, transport.ErrDenied, registry)
	f.allow(topics(registry), kadm.OpRead, kadm.OpWrite)
	_, err = f.receiver(asApp(), queue).Receive(f.ctx, 1)
	f.wantError(err, transport.ErrDenied, "lacks an ACL on the consumer group")
	f.allow(kadm.NewACLs().Groups(queue), kadm.OpRead)

	var handled tally
	config := bus.EndpointConfig{Topics: []string{topic}, Backoff: []time.Duration{1500 * time.Millisecond}}
	_, stop := f.serve(f.bus(bus.Config{Transport: asApp()}), queue, config, func(ctx context.Context, m *bus.Message[order]) error {
		if m.ReplyTo != "" {
			return m.Reply(ctx, m.Body)
		}
		if m.Attempt == 1 {
			return errors.New("not yet")
		}
		handled.add(m.Body.Number)
		return nil
	})
	f.eventually("both are retried", handled.has(2))

	f.allow(topics(transport.ReplyQueuePrefix), kadm.OpCreate, kadm.OpRead, kadm.OpWrite, kadm.OpDelete)
	reply, err := bus.Request[order](f.ctx, f.bus(bus.Config{Transport: asApp()}), queue, order{Number: 3})
	if err != nil || reply.Number != 3 {
		f.Errorf("the reply is %v, %v", reply.Number, err)
	}
	stop()

	f.wantError(asApp().trim(f.ctx, queue), transport.ErrDenied, "the settings of")
	f.allow(topics(queue, topic), kadm.OpDescribeConfigs)
	f.wantError(asApp().trim(f.ctx, queue), transport.ErrDenied, "trimming")
	f.allow(topics(queue, topic), kadm.OpDelete)
	f.wantStart(asApp(), queue, topic, 1, "with the last permission")

	another := queue + "-another"
	f.wantError(asApp().Declare(f.ctx, another, nil), transport.ErrDenied, "creating")
	f.allow(topics(queue), kadm.OpCreate)
	f.must(asApp().Declare(f.ctx, another, []string{topic}))
}
