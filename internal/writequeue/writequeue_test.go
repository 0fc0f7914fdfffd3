package writequeue_test

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/internal/writequeue"
)

func TestFinishWritesTheRestAndCloses(t *testing.T) {
	client, server := net.Pipe()
	q := writequeue.New(client)
	q.Cork()
	for _, part := range []string{"one ", "two"} {
		if _, err := io.WriteString(q, part); err != nil {
			t.Fatal(err)
		}
	}
	q.Finish()
	if _, err := io.WriteString(q, " three"); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a write after Finish gave %v", err)
	}
	if got, err := io.ReadAll(server); string(got) != "one two" || err != nil {
		t.Errorf("read %q, %v", got, err)
	}
}

func TestAPeerThatDoesNotReadBlocksOnlyThoseWhoAwaitRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := net.Pipe()
		q := writequeue.New(client)
		for range 2 {
			if _, err := q.Write(make([]byte, 2<<20)); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := q.AwaitRoom(ctx); !errors.Is(err, context.DeadlineExceeded) || q.Backlog() != 4<<20 {
			t.Errorf("AwaitRoom gave %v, with a backlog of %d", err, q.Backlog())
		}
		cause := errors.New("no heartbeat")
		q.Fail(cause)
		<-q.Done()
		if !errors.Is(q.Err(), cause) || q.AwaitRoom(t.Context()) != nil {
			t.Errorf("after Fail: %v", q.Err())
		}
	})
}
