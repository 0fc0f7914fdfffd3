package awssqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyendpoints "github.com/aws/smithy-go/endpoints"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/awsconf"
)

var validName = regexp.MustCompile(`^[\w-]+(\.fifo)?$`)

func isURL(queue string) bool {
	return strings.HasPrefix(queue, "https://") || strings.HasPrefix(queue, "http://")
}

func isFIFO(name string) bool { return strings.HasSuffix(name, ".fifo") }

// bareName is the name in a queue's URL or a topic's ARN, or the name as given.
func bareName(to transport.Address) (string, error) {
	name, longest, otherForm := to.Name, 80, "URL"
	if to.Topic {
		longest = 256
		otherForm = "ARN"
		if parsed, err := arn.Parse(name); err == nil && parsed.Service == "sns" {
			name = parsed.Resource
		}
	} else if isURL(name) {
		u, err := url.Parse(name)
		if err != nil || u.User != nil || u.RawQuery != "" {
			return "", errors.New("sqs: a queue's URL must look like https://HOST/ACCOUNT/NAME")
		}
		name = path.Base(u.Path)
	}
	if len(name) > longest || !validName.MatchString(name) {
		return "", fmt.Errorf(`sqs: invalid name %.100q: give the %s, or up to %d letters, digits, "-" and "_", which ".fifo" may end`, name, otherForm, longest)
	}
	return name, nil
}

var regionOfURL = regexp.MustCompile(`^https?://(?:[^/]*\.)?([a-z]{2}(?:-[a-z]+)+-\d+)\.(?:[^/]*\.)?(?:amazonaws\.com|api\.aws)\b`)

// onAWS tells the service's own queues from an emulator's, whose changes apply at once.
func onAWS(queueURL string) bool { return regionOfURL.MatchString(queueURL) }

// checkRegion refuses a URL or an ARN in another region. The SDK calls its own
// region whatever the address says, and may reach a queue of the same name there.
func (t *Transport) checkRegion(to transport.Address) error {
	var region, own string
	if topic, err := arn.Parse(to.Name); err == nil && to.Topic {
		region = topic.Region
		own = t.clients.SNS.Options().Region
	} else if match := regionOfURL.FindStringSubmatch(to.Name); match != nil {
		region = match[1]
		own = t.clients.SQS.Options().Region
	}
	if region != own {
		return fmt.Errorf("sqs: %v is in region %s, and the transport in %s: open a bus for each region", to, region, own)
	}
	return nil
}

// Route implements [transport.Transport]. A queue is a name or a URL, and a
// topic is a name or an ARN.
func (t *Transport) Route(to transport.Address) (transport.Route, error) {
	if to.Topic && t.clients.SNS == nil {
		return transport.Route{}, fmt.Errorf("sqs: topics need Clients.SNS: %w", errors.ErrUnsupported)
	}
	name, err := bareName(to)
	if err = cmp.Or(err, t.checkRegion(to)); err != nil {
		return transport.Route{}, err
	}
	route := transport.Route{Name: name, Limit: queueLimit, Foreign: t.foreign[transport.Address{Name: name, Topic: to.Topic}]}
	if to.Topic {
		route.Limit = topicLimit
	} else {
		route.Ordered = isFIFO(name)
	}
	return route, nil
}

// Server implements [transport.Locator]. It leaves the choice of host to the
// SDK's own rules, which know endpoints, partitions and FIPS.
func (t *Transport) Server(to transport.Address) string {
	var endpoint smithyendpoints.Endpoint
	var err error
	if !to.Topic {
		o := t.clients.SQS.Options()
		endpoint, err = o.EndpointResolverV2.ResolveEndpoint(context.Background(), sqs.EndpointParameters{
			Region: &o.Region, Endpoint: o.BaseEndpoint, UseFIPS: new(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
			UseDualStack: new(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
		})
	} else if t.clients.SNS != nil {
		o := t.clients.SNS.Options()
		endpoint, err = o.EndpointResolverV2.ResolveEndpoint(context.Background(), sns.EndpointParameters{
			Region: &o.Region, Endpoint: o.BaseEndpoint, UseFIPS: new(o.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
			UseDualStack: new(o.EndpointOptions.UseDualStackEndpoint == aws.DualStackEndpointStateEnabled),
		})
	}
	if err != nil {
		return ""
	}
	return endpoint.URI.Host
}

// destination is what the service has said of an address. It does not change.
type destination struct {
	transport.Route
	location   string // a queue's URL, or a topic's ARN
	batchLimit int    // of the messages in one call
}

// destination looks an address up, once.
func (t *Transport) destination(ctx context.Context, to transport.Address) (*destination, error) {
	if known, ok := t.destinations.Load(to); ok {
		return known.(*destination), nil
	}
	route, err := t.Route(to)
	if err != nil {
		return nil, err
	}
	locate, readAttributes := t.queueURL, t.queueAttributes
	if to.Topic {
		locate = t.topicARN
		readAttributes = t.topicAttributes
	}
	d := &destination{Route: route}
	d.location, err = locate(ctx, to.Name)
	if err != nil {
		return nil, err
	}
	// A role may be allowed to send and nothing else. Then the limit is learned
	// from a refusal.
	attributes, err := readAttributes(ctx, d.location)
	if err != nil && !errors.Is(err, transport.ErrDenied) {
		return nil, err
	}
	if limit, err := strconv.Atoi(attributes["MaximumMessageSize"]); err == nil {
		d.Limit = min(d.Limit, limit)
	}
	d.batchLimit = queueLimit
	if to.Topic {
		d.batchLimit = d.Limit
	}
	t.destinations.Store(to, d)
	t.forgetLater(to)
	return d, nil
}

func (t *Transport) queueURL(ctx context.Context, queue string) (string, error) {
	if _, err := t.Route(transport.Address{Name: queue}); err != nil || isURL(queue) {
		return queue, err
	}
	out, err := t.clients.SQS.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &queue})
	if err != nil {
		return "", classify(err)
	}
	if aws.ToString(out.QueueUrl) == "" {
		return "", fmt.Errorf("%w: the answer of SQS holds no URL for the queue", transport.ErrUnavailable)
	}
	return *out.QueueUrl, nil
}

func (t *Transport) queueAttributes(ctx context.Context, queueURL string) (map[string]string, error) {
	out, err := t.clients.SQS.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{
		QueueUrl: &queueURL, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	})
	if err != nil {
		return nil, classify(err)
	}
	return out.Attributes, nil
}

// describe returns a queue's URL and its attributes as they are now.
func (t *Transport) describe(ctx context.Context, queue string) (queueURL string, attributes map[string]string, err error) {
	queueURL, err = t.queueURL(ctx, queue)
	if err == nil {
		attributes, err = t.queueAttributes(ctx, queueURL)
	}
	return queueURL, attributes, err
}

// topicARN places a named topic in the caller's account. SNS can find a topic
// only by creating it or by listing them all.
func (t *Transport) topicARN(ctx context.Context, topic string) (string, error) {
	if _, err := t.Route(transport.Address{Name: topic, Topic: true}); err != nil || arn.IsARN(topic) {
		return topic, err
	}
	if t.clients.STS == nil {
		return "", errors.New("sqs: name the topic by its ARN, or set Clients.STS")
	}
	topicARN, err := t.ownARN(ctx, "sns", t.clients.SNS.Options().Region, topic)
	return topicARN.String(), err
}

// ownARN is the ARN of a name in the caller's account, which STS tells to anyone.
func (t *Transport) ownARN(ctx context.Context, service, region, name string) (arn.ARN, error) {
	if t.caller.Load() == nil {
		out, err := t.clients.STS.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
		if err != nil {
			return arn.ARN{}, awsconf.Classify(err)
		}
		caller, err := arn.Parse(aws.ToString(out.Arn))
		if err != nil {
			return arn.ARN{}, fmt.Errorf("%w: read the caller's identity: %w", transport.ErrUnavailable, err)
		}
		caller.AccountID = aws.ToString(out.Account)
		t.caller.Store(&caller)
	}
	own := *t.caller.Load()
	own.Service = service
	own.Region = region
	own.Resource = name
	return own, nil
}

func (t *Transport) topicAttributes(ctx context.Context, topicARN string) (map[string]string, error) {
	out, err := t.clients.SNS.GetTopicAttributes(ctx, &sns.GetTopicAttributesInput{TopicArn: &topicARN})
	switch err = classify(err); {
	case errors.Is(err, transport.ErrNoRoute):
		return nil, nil // it may be created at any moment
	case err != nil:
		return nil, err
	}
	return out.Attributes, nil
}
