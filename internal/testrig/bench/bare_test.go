package bench

import (
	"encoding/binary"
	"encoding/json"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	amqp "github.com/rabbitmq/amqp091-go"
)

// bareClients is amqp091 and the AWS SDK with nothing on top: no JSON for a
// small text, no checksums, no signed payloads and no deletes. It sends a Shape that
// was encoded beforehand, and decodes it.
var bareClients = contender{"bare clients", func(a *arena) client { return startBare(a, bareClaims(a), handlers) }}

func (a *arena) bareS3Client() *s3.Client {
	return a.s3Client(s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware), func(o *s3.Options) {
		o.RequestChecksumCalculation, o.ResponseChecksumValidation = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
		o.ContinueHeaderThresholdBytes = -1
		o.HTTPClient = awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.MaxIdleConns, t.MaxIdleConnsPerHost = 256, 256 })
	})
}

func bareTransfers(o *transfermanager.Options) {
	o.Concurrency, o.DisableChecksumValidation = 16, true
	o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
}

func bareClaims(a *arena) byHand {
	claims := a.withSDK(a.bareS3Client(), bareTransfers)
	claims.delete = func(string) {}
	return claims
}

// startBare fetches so many blobs at once.
func startBare(a *arena, claims byHand, fetchers int) client {
	sending, receiving := must(amqp.Dial(a.brokerURL)), must(amqp.Dial(a.brokerURL))
	out, in := must(sending.Channel()), must(receiving.Channel())
	check(out.Confirm(false))
	check(in.Qos(prefetch, 0, false))
	go consumeBare(a, claims, fetchers, must(in.Consume(a.queue, "", false, false, false, false, nil)))

	publish := func(d *Document) *amqp.DeferredConfirmation {
		m := amqp.Publishing{DeliveryMode: amqp.Persistent}
		switch {
		case d.encoded != nil:
			m.Type, m.Body = "shape", append(bareHeader(d, len(d.encoded)), d.encoded...)
		case 0 < len(d.Text) && len(d.Text) < messageLimit:
			m.Body = append(bareHeader(d, len(d.Text)), d.Text...)
		default:
			m.Type, m.Body = "pointer", claims.encode(d)
		}
		return must(out.PublishWithDeferredConfirm("", a.queue, true, false, m))
	}
	confirmed := func(c *amqp.DeferredConfirmation) {
		if !c.Wait() {
			panic("the broker refused a message")
		}
	}
	return client{
		send: func(d *Document) { confirmed(publish(d)) },
		sendAll: func(count int, next func(int) *Document) {
			pending := make([]*amqp.DeferredConfirmation, count)
			for n := range pending {
				pending[n] = publish(next(n))
			}
			for _, c := range pending {
				confirmed(c)
			}
		},
		close: func() {
			check(sending.Close())
			check(receiving.Close())
		},
	}
}

// bareHeader starts a body, with room for a payload of that size.
func bareHeader(d *Document, size int) []byte {
	header := binary.BigEndian.AppendUint64(make([]byte, 0, 16+size), uint64(d.Sequence))
	return binary.BigEndian.AppendUint64(header, d.Sum)
}

func consumeBare(a *arena, claims byHand, fetchers int, deliveries <-chan amqp.Delivery) {
	slots := make(chan struct{}, fetchers)
	for d := range deliveries {
		if d.Type == "pointer" {
			slots <- struct{}{}
			go func() {
				claims.handle(d.Body)
				_ = d.Ack(false) // the last may come after the connection closes
				<-slots
			}()
			continue
		}
		document := &Document{Sequence: int(binary.BigEndian.Uint64(d.Body)), Sum: binary.BigEndian.Uint64(d.Body[8:]), Data: d.Body[16:]}
		if d.Type == "shape" {
			check(json.Unmarshal(document.Data, &document.Shape))
		}
		if d.DeliveryTag%100 == 0 {
			check(d.Ack(true))
		}
		a.handled(document, payloadSum(document))
	}
}
