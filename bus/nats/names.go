package nats

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// names is the layout on the server, which is a stored format. With the prefix
// "claimbus", the queue Q and the topic T:
//
//	Stream            Subject                        Consumer
//	claimbus_queue_Q  claimbus.queue.Q               claimbus
//	                  claimbus.delay.Q.wait.DUE.ID   none: the server moves it when it is due
//	                  claimbus.delay.Q.due.HOUR      claimbus
//	claimbus_topics   claimbus.topic.T               Q=T
//	claimbus_replies  claimbus.reply.Q               Q
//
// DUE and HOUR are Unix seconds. Where a name must be one token, its dots are tildes.
type names struct{ prefix string }

const (
	maxNameLength = 100
	queueConsumer = "claimbus"
	lockConsumer  = "claimbus-lock"
)

var (
	validPrefix = regexp.MustCompile(`^[A-Za-z0-9-]{1,32}$`)
	validName   = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)
)

func checkNames(list ...string) error {
	for _, name := range list {
		if len(name) > maxNameLength || !validName.MatchString(name) {
			return fmt.Errorf("%.200q cannot name a queue or topic on NATS: use up to %d letters, digits, - and _, with single dots between parts", name, maxNameLength)
		}
	}
	return nil
}

func toToken(name string) string    { return strings.ReplaceAll(name, ".", "~") }
func fromToken(token string) string { return strings.ReplaceAll(token, "~", ".") }

func (n names) queueStream(queue string) string { return n.prefix + "_queue_" + toToken(queue) }
func (n names) topicStream() string             { return n.prefix + "_topics" }
func (n names) replyStream() string             { return n.prefix + "_replies" }

func (n names) queueSubject(queue string) string { return n.prefix + ".queue." + queue }
func (n names) topicSubject(topic string) string { return n.prefix + ".topic." + topic }
func (n names) replySubject(queue string) string { return n.prefix + ".reply." + queue }

// These three are the starts of subjects.

func (n names) delays(queue string) string  { return n.prefix + ".delay." + toToken(queue) + "." }
func (n names) waiting(queue string) string { return n.delays(queue) + "wait." }
func (n names) due(queue string) string     { return n.delays(queue) + "due." }

// timeIn reads the time that follows start in a subject.
func timeIn(subject, start string) (_ time.Time, ok bool) {
	rest, ok := strings.CutPrefix(subject, start)
	digits, _, _ := strings.Cut(rest, ".")
	seconds, err := strconv.ParseInt(digits, 10, 64)
	return time.Unix(seconds, 0), ok && err == nil
}

// place is where an address's messages go.
type place struct {
	stream, subject string
	// shared says that the stream drops what no consumer wants.
	shared bool
}

func (n names) placeOf(to transport.Address) place {
	switch {
	case to.Topic:
		return place{n.topicStream(), n.topicSubject(to.Name), true}
	case transport.IsReplyQueue(to.Name):
		return place{n.replyStream(), n.replySubject(to.Name), true}
	}
	return place{n.queueStream(to.Name), n.queueSubject(to.Name), false}
}

// consumer names a JetStream consumer.
type consumer struct{ stream, name string }

// path ends the subject of a call about the consumer.
func (c consumer) path() string { return c.stream + "." + c.name }

func (c consumer) String() string { return "consumer " + c.name + " of stream " + c.stream }

// consumerOf is the queue's own consumer.
func (n names) consumerOf(queue string) consumer {
	if transport.IsReplyQueue(queue) {
		return consumer{n.replyStream(), queue}
	}
	return consumer{n.queueStream(queue), queueConsumer}
}

func (n names) subscription(queue, topic string) consumer {
	return consumer{n.topicStream(), toToken(queue) + "=" + toToken(topic)}
}

// parseSubscription reports false for another program's consumer.
func parseSubscription(name string) (queue, topic string, ok bool) {
	queue, topic, ok = strings.Cut(fromToken(name), "=")
	return queue, topic, ok && checkNames(queue, topic) == nil
}
