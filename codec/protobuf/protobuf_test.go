package protobuf_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bustest"
	"github.com/claimbus/claimbus/codec/protobuf"
)

func manyFields() *structpb.Struct {
	s := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for i := range 200 {
		s.Fields[strconv.Itoa(i)] = structpb.NewNumberValue(float64(i))
	}
	return s
}

func collect[T proto.Message](ep *bus.Endpoint, into *[]proto.Message) {
	bus.Handle(ep, func(_ context.Context, m *bus.Message[T]) error {
		*into = append(*into, m.Body)
		return nil
	})
}

func TestMessagesOfAnySizeReachPointerHandlers(t *testing.T) {
	noise := make([]byte, 100_000)
	rand.Read(noise)
	messages := []any{wrapperspb.Bytes([]byte{1}), wrapperspb.Bytes(make([]byte, 100_000)), wrapperspb.Bytes(noise), manyFields(), &emptypb.Empty{}}
	bustest.RunWith(t, bus.Config{Serializer: protobuf.Serializer, MaxMessageSize: 4096}, func(t *testing.T, h *bustest.Harness) {
		var got []proto.Message
		ep := h.Endpoint("q", bus.EndpointConfig{})
		collect[*wrapperspb.BytesValue](ep, &got)
		collect[*structpb.Struct](ep, &got)
		collect[*emptypb.Empty](ep, &got)
		for _, m := range messages {
			h.Send("q", m)
		}
		if _, err := h.Bus.SendBatch(t.Context(), "q", messages); err != nil {
			t.Fatal(err)
		}
		if h.Settle(); len(got) != 2*len(messages) {
			t.Fatalf("got %d messages, and the dead letters %+v", len(got), h.DeadLetters())
		}
		for i, m := range got {
			if !proto.Equal(m, messages[i%len(messages)].(proto.Message)) {
				t.Errorf("message %d differs", i)
			}
		}
		if stats := h.Bus.Stats(); stats.Compressed == 0 || stats.Claimed == 0 {
			t.Errorf("not every way of fitting was used: %+v", stats)
		}
	})
}

func TestEqualMessagesEncodeEqually(t *testing.T) {
	first, err := protobuf.Serializer.Marshal(manyFields())
	for range 20 {
		if again, _ := protobuf.Serializer.Marshal(manyFields()); err != nil || !bytes.Equal(first, again) {
			t.Fatal("the encoding varies", err)
		}
	}
	var decoded structpb.Struct
	if err := protobuf.Serializer.Unmarshal(first, &decoded); err != nil || !proto.Equal(&decoded, manyFields()) {
		t.Error("it does not decode into a message", err)
	}
}

func TestBadValuesAreRefused(t *testing.T) {
	var none *emptypb.Empty
	for _, v := range []any{nil, "text", none, wrapperspb.String("\xff")} {
		if _, err := protobuf.Serializer.Marshal(v); err == nil {
			t.Errorf("encoded %#v", v)
		}
	}
	for _, v := range []any{nil, "text", none, new(string), new(*string), new(proto.Message)} {
		if err := protobuf.Serializer.Unmarshal(nil, v); err == nil || !strings.Contains(err.Error(), "generated message") {
			t.Errorf("decoding into %T: %v", v, err)
		}
	}
	if err := protobuf.Serializer.Unmarshal([]byte{0x0a, 9, 1}, new(*wrapperspb.BytesValue)); err == nil {
		t.Error("decoded a cut message")
	}
}
