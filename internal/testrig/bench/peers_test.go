package bench

import (
	"context"
	"io"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	wamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	amqp "github.com/rabbitmq/amqp091-go"
	"gocloud.dev/blob"
	"gocloud.dev/blob/s3blob"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/rabbitpubsub"
)

func watermillConfig(url string) wamqp.Config {
	config := wamqp.NewDurableQueueConfig(url)
	config.Queue.Arguments = amqp.Table{"x-queue-type": "quorum"}
	config.Publish.ConfirmDelivery, config.Publish.ChannelPoolSize = true, 64
	config.Consume.Qos.PrefetchCount = prefetch
	return config
}

var watermillPeer = watermillWithPrefetch(prefetch)

func watermillWithPrefetch(count int) contender {
	return contender{"Watermill, AWS SDK", func(a *arena) client {
		config := watermillConfig(a.brokerURL)
		config.Consume.Qos.PrefetchCount = count
		publisher := must(wamqp.NewPublisher(config, watermill.NopLogger{}))
		subscriber := must(wamqp.NewSubscriber(config, watermill.NopLogger{}))
		return startWatermill(a, publisher, subscriber, handlers) // a subscription hands over one message at a time
	}}
}

// startWatermill shares its handlers among so many subscriptions.
func startWatermill(a *arena, publisher message.Publisher, subscriber message.Subscriber, subscriptions int) client {
	claims := a.withSDK(a.s3Client())
	for range subscriptions {
		messages := must(subscriber.Subscribe(ctx, a.queue))
		for range handlers / subscriptions {
			go func() {
				for m := range messages {
					claims.handle(m.Payload)
					m.Ack()
				}
			}()
		}
	}
	return client{
		send: func(d *Document) {
			check(publisher.Publish(a.queue, message.NewMessage(watermill.NewUUID(), claims.encode(d))))
		},
		close: func() {
			check(publisher.Close())
			check(subscriber.Close())
		},
	}
}

var gocloudPeer = contender{"gocloud.dev", func(a *arena) client {
	bucket := must(s3blob.OpenBucket(ctx, a.s3Client(), a.bucket, nil))
	claims := byHand{
		arena: a,
		put: func(key string, payload io.ReadSeeker, _ int64) {
			check(bucket.Upload(ctx, key, payload, &blob.WriterOptions{ContentType: "application/octet-stream"}))
		},
		get:    func(key string, _ int64) io.Reader { return must(bucket.NewReader(ctx, key, nil)) },
		delete: func(key string) { check(bucket.Delete(ctx, key)) },
	}
	// It publishes only to exchanges.
	check(a.admin.ExchangeDeclare(a.queue, "fanout", true, true, false, false, nil))
	check(a.admin.QueueBind(a.queue, "", a.queue, false, nil))
	sending, receiving := must(amqp.Dial(a.brokerURL)), must(amqp.Dial(a.brokerURL))
	topic := rabbitpubsub.OpenTopic(sending, a.queue, nil)
	subscription := rabbitpubsub.OpenSubscription(receiving, a.queue, &rabbitpubsub.SubscriptionOptions{PrefetchCount: new(prefetch)})
	running, stop := context.WithCancel(ctx)
	var consumers sync.WaitGroup
	for range handlers {
		consumers.Go(func() {
			for m, err := subscription.Receive(running); err == nil; m, err = subscription.Receive(running) {
				claims.handle(m.Body)
				m.Ack()
			}
		})
	}
	return client{
		send: func(d *Document) { check(topic.Send(ctx, &pubsub.Message{Body: claims.encode(d)})) },
		close: func() {
			stop()
			consumers.Wait()
			check(topic.Shutdown(ctx))
			check(subscription.Shutdown(ctx))
			check(sending.Close())
			check(receiving.Close())
		},
	}
}}
