package atomicfile_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"

	"github.com/claimbus/claimbus/internal/atomicfile"
)

func TestCopyAroundWhereItStartsToOverlap(t *testing.T) {
	data := make([]byte, atomicfile.WritebackStep+3<<19+1)
	rand.Read(data)
	for _, size := range []int{atomicfile.WritebackStep - 1, atomicfile.WritebackStep, len(data) - 1, len(data)} {
		for _, end := range []error{io.EOF, io.ErrUnexpectedEOF} {
			path := filepath.Join(t.TempDir(), "copy")
			err := atomicfile.Write(path, 0o600, func(f *os.File) error {
				_, err := atomicfile.Copy(f, io.MultiReader(iotest.HalfReader(bytes.NewReader(data[:size])), iotest.ErrReader(end)))
				return err
			})
			got, _ := os.ReadFile(path)
			if errors.Is(end, io.EOF) && (err != nil || !bytes.Equal(got, data[:size])) || !errors.Is(end, io.EOF) && (!errors.Is(err, end) || got != nil) {
				t.Errorf("%d bytes and %v gave %d bytes and %v", size, end, len(got), err)
			}
		}
	}
}
