package parts

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"

	"github.com/claimbus/claimbus/internal/fault"
)

const (
	// longSize is what one request asks for while the connection keeps up.
	longSize = 1 << 30
	// A connection has fallen behind once the reader has waited maxLag longer than
	// it would have at fastRate, which is thrice what a cloud store gives to one.
	fastRate = 250 << 20 // bytes a second
	maxLag   = 30 * time.Millisecond
	// farAfter is the wait for an answer that shows a store to be across a network.
	farAfter = 10 * time.Millisecond
	// firstSize is what the first request asks for. Most blobs need no other, and a
	// slow connection can finish it, and be used again, while ranges bring the rest.
	firstSize = 4 << 20
	// shortSize is the largest blob whose time is mostly that of getting started.
	shortSize = 32 << 20
	// directSize is read straight from a slow connection when there is no memory to spare.
	directSize = 8 << 20
	// With memory fixed, small ranges mean many connections, and so more speed.
	rangeSize   = 2 << 20
	firstWindow = 8 // ranges
	// idleLimit is how long a reader may pause and keep what was read ahead.
	idleLimit = 5 * time.Second
)

// ErrOverwritten ends a download whose blob was replaced under it.
var ErrOverwritten = fmt.Errorf("%w: the blob was overwritten while it was being read", ErrStartOver)

// Get does the work of blobstore.Driver's Get. It reads one connection while
// that keeps up with the reader, and then makes up to parallel requests ahead of
// it. All the bytes that it yields are of one version.
func Get(ctx context.Context, fetch Fetch, offset int64, parallel int) (io.ReadCloser, error) {
	return start(ctx, fetch, offset, parallel, firstSize)
}

// GetAhead is [Get] that reads ahead from the start, for a store whose requests
// cost nothing.
func GetAhead(ctx context.Context, fetch Fetch, offset int64, parallel int) (io.ReadCloser, error) {
	return start(ctx, fetch, offset, parallel, rangeSize)
}

func start(ctx context.Context, fetch Fetch, offset int64, parallel int, length int64) (io.ReadCloser, error) {
	began := time.Now()
	first, err := fetch(ctx, offset, length)
	if err != nil {
		return nil, err
	}
	body := first.reader()
	d := &download{
		ctx: ctx, fetch: fetch, total: first.Total, version: first.Version, parallel: parallel,
		current: body, next: offset + first.Length, window: firstWindow,
	}
	// A short blob would be half read before a distant store was seen to fall behind.
	shortAndFar := first.Total-offset <= shortSize && time.Since(began) > farAfter
	if length == firstSize && !shortAndFar {
		d.long = body
	}
	if first.Total-offset > length {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.idle = time.AfterFunc(idleLimit, d.rest)
	}
	return d, nil
}

type download struct {
	ctx      context.Context
	fetch    Fetch
	total    int64
	version  string
	parallel int

	mu      sync.Mutex // against the idle timer
	current io.ReadCloser
	long    *exactReader // current, until the connection falls behind; then nil
	lag     time.Duration
	ahead   []*prefetch // the ranges after current, in order
	next    int64       // the offset after those
	window  int         // ranges to keep ahead; grows when the reader has to wait
	idle    *time.Timer // nil for a short blob
	active  bool        // counted in transfers
	err     error
}

// Version lets the caller tell whether a resumed download is of the same blob.
func (d *download) Version() string { return d.version }

func (d *download) Read(p []byte) (n int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for n == 0 && len(p) > 0 && d.err == nil {
		d.err = d.ctx.Err()
		if d.err != nil {
			break
		}
		if d.long != nil {
			n, d.err = d.readLong(p)
		} else {
			d.readAhead()
			n, d.err = d.current.Read(p)
		}
		if d.err == io.EOF { //nolint:errorlint // only a bare EOF is the end
			d.err = d.advance()
		}
	}
	if d.err != nil {
		d.dropAhead()
		d.closeCurrent()
	} else if d.idle != nil {
		d.idle.Reset(idleLimit)
	}
	return n, d.err
}

// readLong cuts the long range short once the connection has fallen behind, and
// leaves the rest to ranges.
func (d *download) readLong(p []byte) (int, error) {
	began := time.Now()
	n, err := d.long.Read(p)
	d.lag = max(0, d.lag+time.Since(began)-time.Duration(n)*time.Second/fastRate)
	if d.lag > maxLag {
		read := d.long.length - d.long.left
		if cut := d.long.length - ceilDiv(read+1, directSize)*directSize; cut > 0 {
			d.long.left -= cut
			d.next -= cut
		}
		d.long = nil
	}
	return n, err
}

// advance moves on to the next range.
func (d *download) advance() error {
	d.closeCurrent()
	if len(d.ahead) == 0 {
		if d.next >= d.total {
			return io.EOF
		}
		length := int64(directSize)
		if d.long != nil {
			length = longSize
		}
		body, err := d.open(d.ctx, d.next, length)
		if err != nil {
			return err
		}
		if d.long != nil {
			d.long = body
		}
		d.current = body
		d.next += body.left
		return nil
	}
	p := d.ahead[0]
	d.current = p
	d.ahead = d.ahead[1:]
	select {
	case <-p.done:
	default:
		d.window = min(2*d.window, d.parallel)
		d.readAhead()
		<-p.done
	}
	return p.err
}

func (d *download) open(ctx context.Context, offset, length int64) (*exactReader, error) {
	length = min(length, d.total-offset)
	r, err := d.fetch(ctx, offset, length)
	if err != nil {
		return nil, err
	}
	body := r.reader()
	switch {
	case r.Version != d.version || r.Total != d.total:
		err = ErrOverwritten
	case r.Length != length:
		err = fmt.Errorf("%w: the server answered a request for %d bytes with %d", fault.ErrUnavailable, length, r.Length)
	default:
		return body, nil
	}
	_ = body.Close()
	return nil, err
}

// readAhead starts as many ranges as the window and a fair share of memory allow.
func (d *download) readAhead() {
	if d.next >= d.total {
		return
	}
	if !d.active {
		d.active = true
		transfers.Add(1)
	}
	share := max(1, int(readAheadSize/rangeSize/transfers.Load()))
	for len(d.ahead) < min(d.window, d.parallel, share) && d.next < d.total && tryReserveAhead(rangeSize) {
		p := d.prefetch(d.next, min(rangeSize, d.total-d.next))
		d.ahead = append(d.ahead, p)
		d.next += p.length
	}
}

// rest gives the memory of a reader that has paused to those that have not, and
// ends its request, for which a server may hold a lock.
func (d *download) rest() {
	if !d.mu.TryLock() {
		return // it is waiting for the server, and sets the timer afterwards
	}
	defer d.mu.Unlock()
	d.dropAhead()
	d.window = 1
	if d.err != nil {
		return
	}
	switch current := d.current.(type) {
	case *prefetch:
		d.next = current.offset + current.read
	case *exactReader:
		d.next -= current.left
		current.left = 0
	}
	d.closeCurrent()
}

func (d *download) dropAhead() {
	for _, p := range d.ahead {
		p.cancel()
	}
	for _, p := range d.ahead {
		_ = p.Close()
		d.next -= p.length
	}
	d.ahead = nil
	if d.active {
		d.active = false
		transfers.Add(-1)
	}
	if d.idle != nil {
		d.idle.Stop()
	}
}

func (d *download) closeCurrent() {
	_ = d.current.Close()
	d.current = Range{}.reader()
}

func (d *download) Close() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dropAhead()
	d.closeCurrent()
	d.err = fs.ErrClosed
	return nil
}
