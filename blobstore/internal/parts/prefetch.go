package parts

import (
	"context"
)

// prefetch is a range on its way into memory, which Close gives back.
type prefetch struct {
	offset, length int64
	cancel         context.CancelFunc
	done           chan struct{}
	data           buffer
	err            error
	read           int64
}

func (d *download) prefetch(offset, length int64) *prefetch {
	ctx, cancel := context.WithCancel(d.ctx)
	p := &prefetch{offset: offset, length: length, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		body, err := d.open(ctx, offset, length)
		if err == nil {
			defer body.Close()
			err = p.data.fill(body, length)
		}
		p.err = err
	}()
	return p
}

func (p *prefetch) Read(into []byte) (int, error) {
	n, err := p.data.ReadAt(into, p.read)
	p.read += int64(n)
	if n > 0 {
		return n, nil
	}
	return 0, err
}

func (p *prefetch) Close() error {
	p.cancel()
	<-p.done
	p.data.free()
	releaseAhead(rangeSize)
	return nil
}
