package databus

import (
	"context"
	"io"
	"sync"

	"github.com/claimbus/claimbus/databus/internal/memory"
)

// fetcher reads a received message's blobs into memory, within MaxMemory and the
// message's budget. The elements of a message share it.
type fetcher struct {
	bus    *DataBus
	memory memory.Account

	mu      sync.Mutex
	size    int64           // of the message, with the blobs in counted
	counted map[source]bool // a second attempt to decode does not make it larger
}

// Allow refuses streams that would take the message past MaxMemory.
func (f *fetcher) Allow(streams []*value) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	size := f.size
	for _, v := range streams {
		if err := f.bus.checkMemory(v.Blob.Size()); err != nil {
			return inProperty(v.Path, err)
		}
		if !f.counted[v.Blob.source] {
			size += v.Blob.Size()
		}
	}
	if len(streams) == 0 {
		return nil
	}
	if err := f.bus.checkMemory(size); err != nil {
		return err
	}
	if f.counted == nil {
		f.counted = map[source]bool{}
	}
	for _, v := range streams {
		f.counted[v.Blob.source] = true
	}
	f.size = size
	return nil
}

// Fetch has read take each of the streams, side by side.
func (f *fetcher) Fetch(ctx context.Context, streams []*value, read func(i int, r io.Reader) error) error {
	return f.fetch(ctx, streams, readerMemory(streams), read)
}

// fetch is Fetch for a read that holds so many bytes for each stream.
func (f *fetcher) fetch(ctx context.Context, streams []*value, each int64, read func(i int, r io.Reader) error) error {
	held := each * int64(min(len(streams), parallelBlobs))
	if err := f.memory.Take(ctx, held); err != nil {
		return err
	}
	defer f.memory.Release(held)
	return sideBySide(ctx, len(streams), func(ctx context.Context, i int) error {
		err := streams[i].Blob.source.(*storedSource).fetch(ctx, func(r io.Reader) error { return read(i, r) })
		return inProperty(streams[i].Path, err)
	})
}

// load makes stored values values in memory.
func (f *fetcher) load(ctx context.Context, values []*value) error {
	if err := f.Allow(values); err != nil {
		return err
	}
	var total int64
	for _, v := range values {
		total += v.Blob.Size()
	}
	if err := f.memory.Take(ctx, total); err != nil {
		return err
	}
	for _, v := range values {
		v.Data = make([]byte, v.Blob.Size())
	}
	// They are read in place, with no buffer to copy through.
	err := f.fetch(ctx, values, max(readerMemory(values)-copyMemory, 0), func(i int, r io.Reader) error {
		_, err := io.ReadFull(r, values[i].Data)
		return err
	})
	for _, v := range values {
		v.Blob = Blob{}
	}
	return err
}

// readerMemory is the most that a reader of one of the streams holds.
func readerMemory(streams []*value) (most int64) {
	for _, v := range streams {
		most = max(most, v.Blob.source.(*storedSource).memory())
	}
	return most
}
