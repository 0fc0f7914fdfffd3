package databus_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// What is small enough once it is compressed stays in the message.
func ExampleDataBus_Fit() {
	type Note struct{ Text string }
	claims, err := databus.New(databus.Config{Store: memstore.New()})
	exitOn(err)

	var envelope databus.Envelope
	note := Note{Text: strings.Repeat("again ", 20_000)}
	report, err := claims.Fit(context.Background(), &envelope, note, databus.Target{Destination: databus.Queue("notes"), Limit: 64 << 10})
	exitOn(err)
	fmt.Println("compressed:", report.Compressed, "moved:", len(report.Moved))
	// Output: compressed: true moved: 0
}

// Plain JSON from any sender can be restored too.
func ExampleDataBus_Restore() {
	claims, err := databus.New(databus.Config{Store: memstore.New()})
	exitOn(err)

	var note struct{ Text string }
	exitOn(claims.Restore(context.Background(), &databus.Envelope{Body: []byte(`{"text": "hello"}`)}, &note))
	fmt.Println(note.Text)
	// Output: hello
}

func ExampleBlob_Open() {
	blob := databus.FromBytes([]byte("a scan"))
	r, err := blob.Open(context.Background())
	exitOn(err)
	defer r.Close()

	// A received Blob is verified at its end, so trust it only if this succeeds.
	data, err := io.ReadAll(r)
	exitOn(err)
	fmt.Println(string(data))
	// Output: a scan
}

func ExampleBlob_SaveTo() {
	dir, err := os.MkdirTemp("", "scans")
	exitOn(err)
	defer os.RemoveAll(dir)

	path := filepath.Join(dir, "page.tif")
	exitOn(databus.FromBytes([]byte("a scan")).SaveTo(context.Background(), path))
	fmt.Println(databus.FromFile(path).Size(), "bytes")
	// Output: 6 bytes
}
