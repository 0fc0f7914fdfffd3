package databus

import (
	"io"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/pooled"
)

const (
	sampleWindows = 4
	sampleWindow  = 4 << 10
	// A saving of under a tenth does not pay for the time.
	worthwhileRatio = 0.9
)

// sampleRatio estimates what share of the data is left after compression, from
// a few windows spread over it.
func sampleRatio(c *codec.Compressor, data io.ReaderAt, size int64) float64 {
	const most = sampleWindows * sampleWindow
	space := pooled.Get()
	defer space.Release()

	filled, stride := 0, max(size/sampleWindows, sampleWindow)
	for offset := (stride - sampleWindow) / 2; offset < size && filled+sampleWindow <= most; offset += stride {
		n, _ := data.ReadAt(space[filled:filled+sampleWindow], offset) // the real read reports any error
		filled += n
	}
	if filled == 0 {
		return 1
	}
	return float64(len(c.Compress(space[most:most], space[:filled]))) / float64(filled)
}
