package bus_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
)

func inMemory() *bus.Bus {
	b, err := bus.Open(context.Background(), bus.Config{Transport: memqueue.New(memqueue.Config{}), Store: memstore.New()})
	if err != nil {
		log.Fatal(err)
	}
	return b
}

func orExit[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// One request stores the files, and a later one sends them.
func ExampleBus_Upload() {
	type Application struct{ Letter, Photo databus.Blob }
	ctx, b := context.Background(), inMemory()
	defer b.Close()

	letter := orExit(b.Upload(ctx, "applications", databus.FromReader(strings.NewReader("Dear all"))))
	photo := orExit(b.UploadBeside(ctx, letter, databus.FromBytes([]byte("pixels"))))

	letter = orExit(b.ResumeUpload(ctx, letter.Token))
	_, err := b.Send(ctx, "applications", Application{Letter: letter.Blob, Photo: photo.Blob})
	fmt.Println(letter.Blob.Size(), err)

	_, err = b.ResumeUpload(ctx, "made up")
	fmt.Println(errors.Is(err, databus.ErrNoUpload))
	// Output:
	// 8 <nil>
	// true
}

func ExampleWithRetention() {
	ctx, b := context.Background(), inMemory()
	defer b.Close()
	preview := struct{ Image databus.Blob }{databus.FromBytes(make([]byte, 2<<20))}
	_, err := b.Send(ctx, "previews", preview, bus.WithRetention(time.Hour))
	fmt.Println(err)
	// Output: <nil>
}

func Example_objectAsAFile() {
	ctx, b := context.Background(), inMemory()
	defer b.Close()
	exports := memstore.New() // or blobstore.Open(ctx, "s3://exports")
	if err := exports.PutBytes(ctx, "q1.csv", []byte("total,42")); err != nil {
		panic(err)
	}
	report := orExit(b.Upload(ctx, "reports", databus.FromObject(exports, "q1.csv")))

	file := orExit(report.Blob.File(ctx))
	defer file.Close()
	orExit(file.Seek(-2, io.SeekEnd))
	fmt.Println(string(orExit(io.ReadAll(file))))
	// Output: 42
}

// On S3 or Azure, the link's URL is for a browser.
func Example_downloadURL() {
	ctx, b := context.Background(), inMemory()
	defer b.Close()
	report := orExit(b.Upload(ctx, "reports", databus.FromBytes([]byte("total,42")).Downloadable()))
	_, err := report.Blob.DownloadURL(ctx, "Q1.csv", 10*time.Minute)
	fmt.Println(err)
	// Output: no download URL: only S3, Azure and Google stores sign URLs
}

func Example_erase() {
	ctx, b := context.Background(), inMemory()
	defer b.Close()
	id := orExit(b.Send(ctx, "scans", struct{ Image databus.Blob }{databus.FromBytes(make([]byte, 2<<20))}))

	plan := orExit(janitor.PlanErase(ctx, b.Store(), janitor.Selection{IDs: []string{id}}))
	fmt.Println(plan.Messages[0].Objects[0].Kind)
	fmt.Println(orExit(janitor.Erase(ctx, b.Store(), plan, janitor.EraseOptions{})).Deleted.Count)
	// Output:
	// blob
	// 1
}
