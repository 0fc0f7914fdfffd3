package awssqs_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/claimbus/claimbus/bus/awssqs"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
)

const (
	accountID = "111111111111"
	topicARN  = "arn:aws:sns:us-east-1:" + accountID + ":"
	queueARN  = "arn:aws:sqs:us-east-1:" + accountID + ":"
)

// account plays the delays and quotas of SQS and SNS that no emulator has, as
// the API references give them. It answers in the process, with no socket, so
// that it can run on a fake clock. One goroutine may use it.
type account struct {
	queues map[string]*accountQueue
	topics map[string]*accountTopic // by ARN
	s3     http.HandlerFunc
	denied []string
	// listsPerSecond is what others leave of ListSubscriptionsByTopic's quota.
	listsPerSecond int
	lists          map[int64]int
	calls          map[string]int
}

type accountQueue struct {
	attributes        map[string]string
	created, modified time.Time
	oldPolicy         string    // in force for a minute after a change
	hiddenUntil       time.Time // of its one message
}

type accountTopic struct {
	limit  int
	queues []string // ARNs
}

func newAccount() *account {
	return &account{
		queues: map[string]*accountQueue{}, topics: map[string]*accountTopic{},
		listsPerSecond: 30, lists: map[int64]int{}, calls: map[string]int{},
	}
}

func (a *account) open(t *testing.T, options awssqs.Options) *Client {
	cfg := aws.Config{
		Region: "us-east-1", HTTPClient: a, Credentials: credentials.NewStaticCredentialsProvider("a", "b", ""),
		Retryer: func() aws.Retryer { return aws.NopRetryer{} },
	}
	tr, err := awssqs.New(awssqs.Clients{
		SQS: sqs.NewFromConfig(cfg), SNS: sns.NewFromConfig(cfg), STS: sts.NewFromConfig(cfg), S3: s3.NewFromConfig(cfg),
	}, options)
	Must(t, err)
	return &Client{Transport: tr, T: t, Ctx: t.Context()}
}

// addQueue makes a queue that has existed for a day.
func (a *account) addQueue(name string, attributes map[string]string) {
	yesterday := time.Now().Add(-24 * time.Hour)
	a.queues[name] = &accountQueue{attributes: attributes, created: yesterday, modified: yesterday}
}

// delivers reports whether an event that is published now reaches the queue.
func (a *account) delivers(topic, queue string) bool {
	q := a.queues[queue]
	policy := q.attributes["Policy"]
	if q.modified.After(q.created) && time.Since(q.modified) < time.Minute {
		policy = q.oldPolicy
	}
	return slices.Contains(a.topics[topicARN+topic].queues, queueARN+queue) && strings.Contains(policy, `"`+topicARN+topic+`"`)
}

func (a *account) Do(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	w.Header().Set("Date", time.Now().UTC().Format(http.TimeFormat))
	if action, ok := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."); ok {
		a.calls[action]++
		a.answerSQS(action, r)(w, r)
	} else if strings.Contains(r.URL.Host, ".s3.") {
		a.s3(w, r)
	} else {
		a.calls[r.FormValue("Action")]++
		a.answerSNS(r.FormValue("Action"), r)(w, r)
	}
	return w.Result(), nil
}

func answerJSON(name string, value any) http.HandlerFunc {
	body, _ := json.Marshal(map[string]any{name: value})
	return answer(http.StatusOK, string(body))
}

func (a *account) answerSQS(action string, r *http.Request) http.HandlerFunc {
	var in struct {
		QueueName, QueueURL string
		Attributes          map[string]string
		VisibilityTimeout   int
	}
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil {
		return refuse(http.StatusBadRequest, "SerializationException")
	}
	if len(in.Attributes["Policy"]) > 8192 {
		return refuse(http.StatusForbidden, "OverLimit")
	}
	name := cmp.Or(in.QueueName, path.Base(in.QueueURL))
	url := answerJSON("QueueUrl", "https://sqs.us-east-1.amazonaws.com/"+accountID+"/"+name)
	q := a.queues[name]
	switch {
	case action == "CreateQueue":
		a.queues[name] = &accountQueue{attributes: in.Attributes, created: time.Now(), modified: time.Now()}
		return url
	case q == nil || time.Since(q.created) < time.Second:
		return refuse(http.StatusBadRequest, "QueueDoesNotExist")
	case action == "GetQueueUrl":
		return url
	case action == "SetQueueAttributes":
		q.oldPolicy, q.modified = q.attributes["Policy"], time.Now()
		maps.Copy(q.attributes, in.Attributes)
		return answer(http.StatusOK, "{}")
	case action == "ReceiveMessage":
		q.hiddenUntil = time.Now().Add(time.Duration(in.VisibilityTimeout) * time.Second)
		return answerJSON("Messages", []any{map[string]string{"MessageId": "1", "ReceiptHandle": "1", "Body": "a"}})
	case action == "SendMessageBatch":
		return answer(http.StatusOK, `{"Successful":[{"Id":"0"}]}`)
	}
	visible, hidden := "1", "0"
	if time.Now().Before(q.hiddenUntil) {
		visible, hidden = "0", "1"
	}
	attributes := map[string]string{
		"QueueArn": queueARN + name, "ApproximateNumberOfMessages": visible, "ApproximateNumberOfMessagesNotVisible": hidden,
		"CreatedTimestamp": fmt.Sprint(q.created.Unix()), "LastModifiedTimestamp": fmt.Sprint(q.modified.Unix()),
	}
	maps.Copy(attributes, q.attributes)
	return answerJSON("Attributes", attributes)
}

func (a *account) answerSNS(action string, r *http.Request) http.HandlerFunc {
	result := func(format string, args ...any) http.HandlerFunc {
		return answer(http.StatusOK, fmt.Sprintf("<%[1]sResponse><%[1]sResult>%[2]s</%[1]sResult></%[1]sResponse>", action, fmt.Sprintf(format, args...)))
	}
	arn := cmp.Or(r.FormValue("TopicArn"), topicARN+r.FormValue("Name"))
	topic := a.topics[arn]
	switch {
	case slices.Contains(a.denied, action):
		return refuseSNS(http.StatusForbidden, "AuthorizationError", "not authorized")
	case action == "GetCallerIdentity":
		return result("<Arn>arn:aws:iam::%[1]s:user/test</Arn><Account>%[1]s</Account>", accountID)
	case action == "CreateTopic":
		a.topics[arn] = cmp.Or(topic, &accountTopic{limit: 256 << 10})
		return result("<TopicArn>%s</TopicArn>", arn)
	case topic == nil:
		return refuseSNS(http.StatusNotFound, "NotFound", "Topic does not exist")
	case action == "GetTopicAttributes":
		const entry = "<entry><key>%s</key><value>%d</value></entry>"
		return result("<Attributes>"+entry+entry+"</Attributes>", "MaximumMessageSize", topic.limit, "SubscriptionsConfirmed", len(topic.queues))
	case action == "Subscribe":
		topic.queues = append(topic.queues, r.FormValue("Endpoint"))
		return result("<SubscriptionArn>%s:1</SubscriptionArn>", arn)
	case action == "ListSubscriptionsByTopic":
		a.lists[time.Now().Unix()]++
		if a.lists[time.Now().Unix()] > a.listsPerSecond {
			return refuseSNS(http.StatusBadRequest, "Throttling", "Rate exceeded")
		}
		var members strings.Builder
		for _, queue := range topic.queues {
			fmt.Fprintf(&members, "<member><SubscriptionArn>%s:1</SubscriptionArn><Endpoint>%s</Endpoint></member>", arn, queue)
		}
		return result("<Subscriptions>%s</Subscriptions>", members.String())
	}
	size, count := 0, 0
	var published strings.Builder
	for field, values := range r.Form {
		switch path.Ext(field) {
		case ".Id":
			count++
			fmt.Fprintf(&published, "<member><Id>%s</Id></member>", values[0])
		case ".Message", ".Name", ".DataType", ".StringValue":
			size += len(values[0])
		}
	}
	switch {
	case size <= topic.limit:
		return result("<Successful>%s</Successful>", published.String())
	case count == 1:
		return refuseSNS(http.StatusBadRequest, "InvalidParameter", "Invalid parameter: Message too long")
	}
	return refuseSNS(http.StatusBadRequest, "BatchRequestTooLong", "The length of all the messages put together is more than the limit.")
}
