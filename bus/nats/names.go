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
//	Stream            Subject                                 Consumer
//	claimbus_queue_Q  claimbus.queue.Q                        claimbus
//	                  claimbus.delay.Q.wait.DAY.HOUR.ID.TIME  none: the server moves it when it is due
//	                  claimbus.delay.Q.due.TIME               claimbus
//	claimbus_topics   claimbus.topic.T                        Q=T
//	claimbus_replies  claimbus.reply.Q                        Q
//
// TIME is when a message is due, in Unix seconds, and once it has moved only the
// start of that hour. DAY counts from 1970 and HOUR from midnight, in UTC. Where a
// name must be one token, its dots are tildes.
type names struct{ prefix string }

const (
	day           = 24 * time.Hour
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

// These are the starts of subjects.

func (n names) delays(queue string) string  { return n.prefix + ".delay." + toToken(queue) + "." }
func (n names) waiting(queue string) string { return n.delays(queue) + "wait." }
func (n names) due(queue string) string     { return n.delays(queue) + "due." }

func (n names) waitingForDay(queue string, at time.Time) string {
	return fmt.Sprintf("%s%d.", n.waiting(queue), at.Unix()/int64(day/time.Second))
}

func (n names) waitingForHour(queue string, at time.Time) string {
	return fmt.Sprintf("%s%d.", n.waitingForDay(queue, at), at.UTC().Hour())
}

// dueTime reads the end of a delayed message's subject. If it cannot, it gives 1970.
func dueTime(subject string) time.Time {
	seconds, _ := strconv.ParseInt(subject[strings.LastIndex(subject, ".")+1:], 10, 64)
	return time.Unix(seconds, 0)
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
