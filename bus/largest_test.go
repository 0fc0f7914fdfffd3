package bus_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/layout"
)

const forever = time.Duration(math.MaxInt64)

// atLargest yields a T for each of its numbers, with that one at its largest.
func atLargest[T any](visit func(field string, config T)) {
	var walk func(t reflect.Type, index []int)
	walk = func(t reflect.Type, index []int) {
		for field := range t.Fields() {
			var config T
			at := append(index[:len(index):len(index)], field.Index...)
			switch value := reflect.ValueOf(&config).Elem().FieldByIndex(at); {
			case !field.IsExported():
			case value.CanInt():
				value.SetInt(math.MaxInt64 >> (64 - field.Type.Bits()))
				visit(field.Name, config)
			case value.CanFloat():
				value.SetFloat(math.MaxFloat64)
				visit(field.Name, config)
			case value.Kind() == reflect.Struct:
				walk(field.Type, at)
			}
		}
	}
	walk(reflect.TypeFor[T](), nil)
}

// worksAsUsual takes messages through a failure, an outage, a long handler and
// a shutdown.
func worksAsUsual(w *world, b *bus.Bus, config bus.EndpointConfig) {
	data := noise(1, 2<<20)
	var calls, handled atomic.Int64
	c := serve(w, b, config, func(ctx context.Context, m *bus.Message[Scan]) error {
		switch calls.Add(1) {
		case 1:
			return errors.New("failed")
		case 2:
			return bus.Unavailable(errors.New("down"))
		}
		time.Sleep(10 * time.Second)
		if m.Body.N == 1 && (!bytes.Equal(m.Body.Thumb, data) || m.Body.Image.Size() != int64(len(data))) {
			w.Error("the message changed")
		}
		if ctx.Err() == nil {
			handled.Add(1)
		}
		return ctx.Err()
	})
	w.send(b, Scan{N: 1, Thumb: data, Image: databus.FromReader(iotest.HalfReader(bytes.NewReader(data)))})
	w.after(10 * time.Minute)
	equal(w, "handled after its retries", handled.Load(), 1)

	var packed bytes.Buffer
	z := gzip.NewWriter(&packed)
	_, _ = z.Write([]byte(`{"N":2}`))
	w.must(z.Close())
	w.inject(transport.Envelope{ID: "packed", Body: packed.Bytes(), Headers: map[string]string{transport.EncodingHeader: "gzip"}})
	w.after(5 * time.Second)
	w.must(b.Health(ctx))
	c.stop()
	equal(w, "handled by the end of a shutdown", handled.Load(), 2)
	equal(w, "dead letters", len(w.letters()), 0)
	w.must(b.Close())
}

func TestEachSettingAtItsLargestWorksOrIsRefusedByName(t *testing.T) {
	refused := func(w *world, field string, err error) bool {
		if err != nil && !strings.Contains(err.Error(), field) {
			w.Errorf("the error does not name it: %v", err)
		}
		return err != nil
	}
	atLargest(func(field string, config bus.Config) {
		t.Run(field, func(t *testing.T) {
			inWorld(t, memqueue.Config{}, func(w *world) {
				config.Transport, config.Store = w.broker, w.store
				b, err := bus.Open(ctx, config)
				if !refused(w, field, err) {
					w.must(b.Close())
					worksAsUsual(w, w.open(config), bus.EndpointConfig{})
				}
			})
		})
	})
	atLargest(func(field string, config bus.EndpointConfig) {
		t.Run(field, func(t *testing.T) {
			simply(t, func(w *world) {
				b := w.open(bus.Config{})
				ep := b.Endpoint("trial", config)
				bus.Handle(ep, func(context.Context, *bus.Message[Scan]) error { return nil })
				brief, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				if !refused(w, field, ep.Run(brief)) {
					worksAsUsual(w, b, config)
				}
			})
		})
	})
	atLargest(func(field string, queue memqueue.Config) {
		t.Run("broker's "+field, func(t *testing.T) {
			inWorld(t, queue, func(w *world) { worksAsUsual(w, w.open(bus.Config{MaxMessageSize: math.MaxInt}), bus.EndpointConfig{}) })
		})
	})
}

func TestTheLongestWaitsDoNotWrapAround(t *testing.T) {
	for _, maxDelay := range []time.Duration{0, time.Hour, forever} {
		inWorld(t, memqueue.Config{MaxDelay: maxDelay}, func(w *world) {
			b := w.open(bus.Config{Retention: databus.MaxRetention})
			c := serve(w, b, bus.EndpointConfig{Backoff: []time.Duration{forever}}, func(_ context.Context, m *bus.Message[Scan]) error {
				if m.Body.N == 1 {
					return errors.New("failed")
				}
				return nil
			})
			data := noise(1, 2<<20)
			w.send(b, Scan{N: 1, Thumb: data})
			w.send(b, Scan{N: 2, Thumb: data}, bus.WithTTL(forever))
			w.send(b, Scan{N: 3, Thumb: data}, bus.WithDelay(forever))
			w.send(b, Scan{N: 4, Thumb: data}, bus.WithDelay(forever), bus.WithTTL(forever))
			w.send(b, Scan{N: 5, Thumb: data}, bus.WithDelay(math.MinInt64))
			w.after(5 * time.Hour)
			handled := map[int]int{}
			for _, call := range c.all() {
				handled[call.Body.N]++
			}
			equal(w, "calls", fmt.Sprint(handled), "map[1:1 2:1 5:1]")
			equal(w, "dead letters", len(w.letters()), 0)

			atLargest(func(field string, config janitor.Config) {
				report, err := janitor.Sweep(ctx, w.store, config)
				if err != nil || len(w.keys(layout.BlobRoot)) != 5 {
					w.Errorf("a sweep with the largest %s: %+v, %v", field, report, err)
				}
			})
		})
	}
}

type longName struct{ Thumb []byte }

func (longName) MessageType() string { return strings.Repeat("t", bus.MaxNameBytes) }

func TestAMessageAtEveryLimitArrivesThroughARetry(t *testing.T) {
	const most = 200_000
	for _, limit := range []int{bus.MaxHeaderBytes + 2048, bus.LimitAzureQueue, 1 << 20} {
		inWorld(t, memqueue.Config{MaxMessageSize: limit}, func(w *world) {
			b := w.open(bus.Config{MaxMemory: most})
			c := serve(w, b, bus.EndpointConfig{}, func(_ context.Context, m *bus.Message[longName]) error {
				if m.Attempt == 1 {
					return errors.New("failed")
				}
				return nil
			})
			id, header := strings.Repeat("i", bus.MaxNameBytes), strings.Repeat("h", bus.MaxHeaderBytes-1)
			sent := longName{noise(1, most-len(`{"Thumb":""}`))}
			w.send(b, sent, bus.WithID(id), bus.WithHeader("h", header))
			w.after(time.Hour)
			equal(w, "calls", len(c.all()), 2)
			got := c.all()[1]
			equal(w, "it came whole", got.ID == id && got.Headers["h"] == header && bytes.Equal(got.Body.Thumb, sent.Thumb), true)

			for _, err := range []error{
				second(b.Send(ctx, "work", longName{append(sent.Thumb, 0)})),
				second(b.Send(ctx, "work", sent, bus.WithID(id+"i"))),
				second(b.Send(ctx, "work", sent, bus.WithHeader("hh", header))),
			} {
				equal(w, "one byte more is too large", errors.Is(err, bus.ErrTooLarge), true)
			}
		})
	}
}

func second(_ string, err error) error { return err }
