package httpconf

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/internal/fault"
)

// DefaultStall is longer than a queue's long poll, which takes 20 seconds.
const DefaultStall = 30 * time.Second

// Doer is an HTTP client, as both the AWS and the Azure SDK see one.
type Doer interface {
	Do(*http.Request) (*http.Response, error)
}

// StallGuard fails a request with fault.ErrUnavailable once no byte of it has
// moved for Limit. A transfer may take any time as long as it moves, and time
// that the caller spends between reads of the response does not count.
type StallGuard struct {
	Client Doer
	Limit  time.Duration
}

// Do sends a request.
func (g StallGuard) Do(request *http.Request) (*http.Response, error) {
	w := &watch{limit: g.Limit}
	w.ctx, w.cancel = context.WithCancel(request.Context())
	w.timer = time.AfterFunc(g.Limit, func() {
		w.stalled.Store(true)
		w.cancel()
	})
	request = request.WithContext(w.ctx)
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = sentBody{request.Body, w}
	}
	response, err := g.Client.Do(request)
	w.answered.Store(true)
	w.timer.Stop()
	if err != nil {
		w.cancel()
		return nil, w.explain(err)
	}
	response.Body = receivedBody{response.Body, w}
	return response, nil
}

type watch struct {
	ctx      context.Context
	cancel   context.CancelFunc
	timer    *time.Timer
	limit    time.Duration
	answered atomic.Bool
	stalled  atomic.Bool
}

// explain keeps a stall from passing for the caller's own cancellation.
func (w *watch) explain(err error) error {
	if err == nil || err == io.EOF || !w.stalled.Load() { //nolint:errorlint // only a bare EOF is the end
		return err
	}
	return fmt.Errorf("%w: the server was silent for %v", fault.ErrUnavailable, w.limit)
}

type sentBody struct {
	io.ReadCloser
	watch *watch
}

func (b sentBody) Read(p []byte) (int, error) {
	if !b.watch.answered.Load() {
		b.watch.timer.Reset(b.watch.limit)
	}
	return b.ReadCloser.Read(p)
}

type receivedBody struct {
	io.ReadCloser
	watch *watch
}

func (b receivedBody) Read(p []byte) (int, error) {
	b.watch.timer.Reset(b.watch.limit)
	n, err := b.ReadCloser.Read(p)
	b.watch.timer.Stop()
	return n, b.watch.explain(err)
}

func (b receivedBody) Close() error {
	defer b.watch.cancel()
	return b.ReadCloser.Close()
}
