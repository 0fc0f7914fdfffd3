package codec

import (
	"io/fs"
	"sync"
)

func take[T any](pool *sync.Pool, build func() T) T {
	if v, ok := pool.Get().(T); ok {
		return v
	}
	return build()
}

type pooledWriter struct {
	encoder encoder // nil once closed
	pool    *sync.Pool
}

func (w *pooledWriter) Write(p []byte) (int, error) {
	if w.encoder == nil {
		return 0, fs.ErrClosed
	}
	return w.encoder.Write(p)
}

func (w *pooledWriter) Close() error {
	if w.encoder == nil {
		return nil
	}
	err := w.encoder.Close()
	w.encoder.Reset(nil)
	w.pool.Put(w.encoder)
	w.encoder = nil
	return err
}

type pooledReader struct {
	decoder decoder // nil once closed
	pool    *sync.Pool
}

func (r *pooledReader) Read(p []byte) (int, error) {
	if r.decoder == nil {
		return 0, fs.ErrClosed
	}
	return r.decoder.Read(p)
}

func (r *pooledReader) Close() error {
	if r.decoder != nil {
		r.pool.Put(r.decoder)
		r.decoder = nil
	}
	return nil
}
