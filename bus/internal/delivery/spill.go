package delivery

import (
	"errors"
	"os"
	"sync"
)

// spillFileSize is when the next file is begun, so that the last can go.
const spillFileSize = 64 << 20

// spill keeps the bodies that an ordered endpoint has in hand within a limit, by
// moving the rest to temporary files. Such an endpoint may have to take thousands
// of messages that wait behind a failing one, to reach those of other groups.
type spill struct {
	limit int64

	mu       sync.Mutex
	inMemory int64
	current  *spillFile
}

type spillFile struct {
	file   *os.File
	size   int64
	bodies int
}

// body is where one message's body is. The zero body is not accounted for.
type body struct {
	size   int64
	file   *spillFile // nil if it is in memory
	offset int64
}

// add accounts for data, and moves it to a file if it is over the limit. After
// an error it stays in memory.
func (s *spill) add(data []byte) (body, error) {
	b := body{size: int64(len(data))}
	s.mu.Lock()
	defer s.mu.Unlock()
	var err error
	if s.inMemory > 0 && b.size > s.limit-s.inMemory {
		if err = s.write(&b, data); err == nil {
			return b, nil
		}
	}
	s.inMemory += b.size
	return b, err
}

func (s *spill) write(b *body, data []byte) error {
	if s.current == nil || s.current.size >= spillFileSize {
		file, err := os.CreateTemp("", "claimbus-spill-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // so that a crash leaves nothing; Windows allows it only later
		s.current = &spillFile{file: file}
	}
	f := s.current
	if _, err := f.file.WriteAt(data, f.size); err != nil {
		return errors.Join(err, s.closeIfUnused(f))
	}
	b.file = f
	b.offset = f.size
	f.size += b.size
	f.bodies++
	return nil
}

func (b body) read() ([]byte, error) {
	data := make([]byte, b.size)
	_, err := b.file.file.ReadAt(data, b.offset)
	return data, err
}

// remove ends the accounting of a body.
func (s *spill) remove(b body) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.file == nil {
		s.inMemory -= b.size
		return
	}
	b.file.bodies--
	_ = s.closeIfUnused(b.file) // nothing in it is needed
}

func (s *spill) closeIfUnused(f *spillFile) error {
	if f.bodies > 0 {
		return nil
	}
	if s.current == f {
		s.current = nil
	}
	defer os.Remove(f.file.Name())
	return f.file.Close()
}

// putBodyAway is for a message that may have a long wait.
func (d *delivery) putBodyAway() {
	var err error
	d.body, err = d.spill.add(d.envelope.Body)
	if err != nil && d.warned.first("spill") {
		d.Logger.Warn("claimbus: cannot write a temporary file, so waiting messages take more memory than MaxBytesInFlight", "error", err)
	}
	d.dropBody()
}

// dropBody frees the memory of a body that is in a file.
func (d *delivery) dropBody() {
	if d.body.file != nil {
		d.setBody(nil)
	}
}

// reloadBody undoes dropBody. If it cannot, it hands the message back and reports false.
func (d *delivery) reloadBody() bool {
	if d.body.file == nil {
		return true
	}
	data, err := d.body.read()
	if err != nil {
		d.Logger.Warn("claimbus: cannot read a waiting message from its temporary file, so it goes back to the queue", "error", err)
		d.lease.Release()
		return false
	}
	d.setBody(data)
	return true
}

func (d *delivery) setBody(data []byte) {
	d.envelope.Body = data
	d.lease.Body = data
}
