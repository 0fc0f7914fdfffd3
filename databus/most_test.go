package databus_test

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/claimbus/claimbus/databus"
)

func TestTheMostBlobsArrive(t *testing.T) {
	if os.Getenv("CLAIMBUS_TEST_FULL") != "1" {
		t.Skip("it needs CLAIMBUS_TEST_FULL=1")
	}
	f, data := setup(t, databus.Config{}), noise(1, 1100)
	e, _ := f.fit(slices.Repeat([]databus.Blob{databus.FromBytes(data)}, databus.MaxClaims), 1024)
	var got [][]byte
	must(t, f.Restore(ctx, e, &got))
	if len(got) != databus.MaxClaims || slices.ContainsFunc(got, func(b []byte) bool { return !bytes.Equal(b, data) }) {
		t.Fatalf("%d Blobs came back, or one changed", len(got))
	}
}
