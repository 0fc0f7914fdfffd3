package blobstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Importing a driver's package registers its URL scheme.
func ExampleOpen() {
	ctx := context.Background()
	store, err := blobstore.Open(ctx, "mem://")
	exitOn(err)
	defer store.Close()

	exitOn(store.Put(ctx, "scans/1", strings.NewReader("a scan"), -1))
	r, err := store.Get(ctx, "scans/1")
	exitOn(err)
	defer r.Close()
	data, err := io.ReadAll(r)
	exitOn(err)
	fmt.Println(string(data))
	// Output: a scan
}

func ExampleStore_Walk() {
	ctx := context.Background()
	store := memstore.New()
	exitOn(store.PutBytes(ctx, "scans/january/1", []byte("a scan")))

	for entry, err := range store.Walk(ctx, "scans") {
		exitOn(err)
		fmt.Println(entry.Key, entry.Size)
	}
	// Output: scans/january/1 6
}

func ExampleStore_Delete() {
	ctx := context.Background()
	store := memstore.New()
	exitOn(store.PutBytes(ctx, "scans/1", []byte("a scan")))

	exitOn(store.Delete(ctx, "scans/1", "scans/never-there"))
	_, err := store.Get(ctx, "scans/1")
	fmt.Println(errors.Is(err, blobstore.ErrNotFound))
	// Output: true
}
