package parts

import "io"

// buffer holds bytes in reused blocks, so that parts of all sizes share one pool.
type buffer struct {
	blocks []*block
	size   int64
}

// fill reads until the buffer holds size bytes, or r ends.
func (b *buffer) fill(r io.Reader, size int64) error {
	for b.size < size {
		if b.size == int64(len(b.blocks))*blockSize {
			b.blocks = append(b.blocks, takeBlock())
		}
		room := b.blocks[len(b.blocks)-1].bytes[b.size%blockSize:]
		n, err := r.Read(room[:min(int64(len(room)), size-b.size)])
		b.size += int64(n)
		if err == io.EOF {
			break
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *buffer) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		if offset >= b.size {
			return n, io.EOF
		}
		held := b.blocks[offset/blockSize].bytes[offset%blockSize:]
		copied := copy(p[n:], held[:min(int64(len(held)), b.size-offset)])
		n += copied
		offset += int64(copied)
	}
	return n, nil
}

func (b *buffer) free() {
	for _, block := range b.blocks {
		block.release()
	}
	*b = buffer{}
}
