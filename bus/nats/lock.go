package nats

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/natsconf"
	"github.com/claimbus/claimbus/internal/pause"
)

const ownerKey = "claimbus-owner"

var errLockLost = fmt.Errorf("the queue's lock was not renewed in time: %w", transport.ErrLeaseLost)

// lock lets one ordered receiver at a time read a queue. It is a consumer that gets
// no message: only one client can create it, and the server deletes it once nobody
// has pulled from it for a lease. It stores nothing, so it works on a full server.
//
// The holder counts its lease from before each pull, so it gives up before the server does.
type lock struct {
	t        *Transport
	consumer consumer
	subject  string // which nobody publishes to
	owner    string

	held     context.Context // ends when the lock is lost or released
	lose     context.CancelCauseFunc
	until    atomic.Pointer[time.Time] // nil before it is first created
	renewing sync.WaitGroup
}

func (t *Transport) newLock(queue string) *lock {
	l := &lock{t: t, consumer: consumer{t.names.queueStream(queue), lockConsumer}, subject: t.names.delays(queue) + "lock"}
	l.held, l.lose = context.WithCancelCause(context.Background())
	return l
}

func (l *lock) isHeld() bool {
	until := l.until.Load()
	return until != nil && time.Now().Before(*until) && l.held.Err() == nil
}

// acquire waits for the lock, and then keeps it until release.
func (l *lock) acquire(ctx context.Context) error {
	for {
		acquired, err := l.tryAcquire(ctx)
		if err != nil {
			return err
		}
		if acquired {
			l.renewing.Go(l.keep)
			return nil
		}
		if err := pause.For(ctx, min(l.t.lease/6, time.Second)); err != nil {
			return err
		}
	}
}

// tryAcquire may create the lock in one call, and find it to be its own in a later
// one. On a cluster that has lost a node, a new consumer can take seconds to answer.
func (l *lock) tryAcquire(ctx context.Context) (bool, error) {
	conn, err := l.t.client.Conn(ctx)
	if err != nil {
		return false, err
	}
	info, err := consumerInfo(ctx, conn, l.consumer)
	if isMissing(err) {
		err = l.create(ctx, conn)
	} else if err == nil && info.Config.Metadata[ownerKey] != l.owner {
		return false, nil
	}
	if err == nil && l.isHeld() {
		err = l.renew(ctx) // which proves who owns it, and the permission to renew
		if err == nil {
			return true, nil
		}
	}
	if isTaken(err) || errors.Is(err, errLockLost) || transport.Temporary(err) && l.isHeld() {
		return false, nil
	}
	return false, err
}

func (l *lock) create(ctx context.Context, conn *natsconf.Conn) error {
	if !l.isHeld() { // otherwise an earlier try may yet succeed, and its lease has begun
		l.owner = rand.Text()
		l.until.Store(new(time.Now().Add(l.t.lease)))
	}
	config := l.t.newConsumer(l.consumer.name, l.subject)
	config.InactiveThreshold = l.t.lease
	config.Metadata = map[string]string{ownerKey: l.owner}
	// A lock that release cannot find yet would stop the queue for a lease.
	ctx, cancel := endAfter(context.WithoutCancel(ctx), ctx, time.Second)
	defer cancel()
	return putConsumer(ctx, conn, "create", l.consumer.stream, config)
}

func (l *lock) keep() {
	expiry := time.AfterFunc(time.Until(*l.until.Load()), func() { l.lose(errLockLost) })
	defer expiry.Stop()
	for pause.For(l.held, l.t.lease/6) == nil {
		// A request that a failover has swallowed must not use up the lease.
		ctx, cancel := context.WithTimeout(l.held, l.t.lease/3)
		err := l.renew(ctx)
		cancel()
		if errors.Is(err, errLockLost) {
			l.lose(err)
		}
		expiry.Reset(time.Until(*l.until.Load()))
	}
}

func (l *lock) renew(ctx context.Context) error {
	began := time.Now()
	conn, err := l.t.client.Conn(ctx)
	if err != nil {
		return err
	}
	_, pullErr := conn.Request(ctx, &nats.Msg{Subject: conn.APISubject("CONSUMER.MSG.NEXT." + l.consumer.path()), Data: []byte(`{"no_wait":true}`)})
	// If it is ours after the pull, it was ours that was pulled from.
	if err := l.checkOwner(ctx, conn); err != nil {
		return err
	}
	if !l.isHeld() {
		return errLockLost
	}
	if pullErr == nil {
		l.until.Store(new(began.Add(l.t.lease)))
	}
	return pullErr
}

func (l *lock) checkOwner(ctx context.Context, conn *natsconf.Conn) error {
	info, err := consumerInfo(ctx, conn, l.consumer)
	if isMissing(err) || err == nil && info.Config.Metadata[ownerKey] != l.owner {
		return errLockLost
	}
	return err
}

// release lets the next receiver start at once. If it fails, the lease runs out.
func (l *lock) release() {
	wasHeld := l.isHeld()
	l.lose(errReceiverClosed)
	l.renewing.Wait()
	if !wasHeld {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), min(time.Second, time.Until(*l.until.Load())))
	defer cancel()
	if conn, err := l.t.client.Conn(ctx); err == nil && l.checkOwner(ctx, conn) == nil {
		_ = deleteConsumer(ctx, conn, l.consumer)
	}
}

// endAfter returns a context that also ends a while after another has.
func endAfter(parent, other context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	stop := context.AfterFunc(other, func() { time.AfterFunc(grace, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}
