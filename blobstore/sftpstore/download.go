package sftpstore

import (
	"bytes"
	"errors"
	"io"
)

// Open may end its body early if the server answers a read with less than was
// asked for, as the protocol allows. The store then resumes it.
func (s *session) Open(name string, offset int64) (io.ReadCloser, int64, error) {
	f, err := s.client.Open(s.path(name))
	if err != nil {
		return nil, 0, s.explain(name, 0, err)
	}
	size, err := fileSize(f.Stat())
	if err == nil {
		_, err = f.Seek(offset, io.SeekStart)
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, err
	}
	if rest := max(size-offset, 0); rest <= smallFile {
		data := make([]byte, rest)
		n, err := f.Read(data)
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a cut connection
			err = nil
		}
		return io.NopCloser(bytes.NewReader(data[:n])), size, errors.Join(err, f.Close())
	}
	// Only WriteTo keeps reads in flight without a break.
	r, w := io.Pipe()
	closed := make(chan error, 1)
	go func() {
		_, err := f.WriteTo(&gapless{w: w, packet: s.packetSize})
		_ = w.CloseWithError(err)
		closed <- f.Close()
	}()
	return download{r, closed}, size, nil
}

// gapless ends a download after a short answer, where WriteTo would go on with
// the next packet and leave out the bytes between.
type gapless struct {
	w      io.Writer
	packet int
	short  bool
}

func (g *gapless) Write(p []byte) (int, error) {
	if g.short {
		return 0, errors.New("the server answered a read with fewer bytes than were asked for")
	}
	g.short = len(p) < g.packet
	return g.w.Write(p)
}

type download struct {
	*io.PipeReader
	closed <-chan error
}

func (d download) Close() error {
	_ = d.PipeReader.Close()
	return <-d.closed
}
