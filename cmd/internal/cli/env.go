package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/adrg/xdg"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/codec/encrypt"
)

// Env is what a command works with. What it opens is closed when the command ends.
type Env struct {
	Flags
	Out, Err *Printer
	Logger   *slog.Logger
	// Embedded says that neither a transport nor a store was named, so that both
	// are in the user's state folder.
	Embedded bool

	opened []io.Closer
}

func newEnv(flags Flags) *Env {
	e := &Env{Flags: flags, Out: &Printer{w: os.Stdout}, Err: &Printer{w: os.Stderr}}
	if flags.JSON {
		e.Logger = slog.New(slog.NewJSONHandler(logWriter{os.Stderr}, nil))
	} else {
		e.Logger = slog.New(slog.NewTextHandler(logWriter{os.Stderr}, nil))
	}
	e.Embedded = flags.Transport == "" && flags.Store == ""
	if e.Embedded {
		// Not the cache folder, which may be wiped with files still on the queue.
		dir := filepath.Join(xdg.StateHome, "claimbus")
		e.Transport = "sqlite://" + filepath.Join(dir, "queue.db")
		e.Store = filepath.Join(dir, "store")
	}
	return e
}

func (e *Env) close() (err error) {
	for _, opened := range slices.Backward(e.opened) {
		err = errors.Join(err, opened.Close())
	}
	return err
}

// Half a default would put a message where its blobs are not.
var (
	errNoTransport = Usagef("a store is named, but no transport: set --transport or CLAIMBUS_TRANSPORT")
	errNoStore     = Usagef("a transport is named, but no store: set --store or CLAIMBUS_STORE")
)

// Cipher loads the keyset. It returns nil if there is none.
func (e *Env) Cipher() (codec.Cipher, error) {
	if e.Keyset == "" {
		return nil, nil
	}
	keys, err := encrypt.Load(e.Keyset)
	if unread, ok := errors.AsType[*os.PathError](err); ok {
		// The value is not repeated, since it may be the keys themselves.
		return nil, fmt.Errorf("cannot read the file that --keyset or CLAIMBUS_KEYSET names: %w", unread.Err)
	} else if err != nil {
		return nil, fmt.Errorf("--keyset: %w", err)
	}
	return keys, nil
}

// OpenBus opens a bus with config's other settings. A Transport or a Store that
// config has is used in place of the flag.
func (e *Env) OpenBus(ctx context.Context, config bus.Config) (b *bus.Bus, err error) {
	switch {
	case e.Transport == "":
		return nil, errNoTransport
	case e.Store == "":
		return nil, errNoStore
	}
	if config.Transport == nil {
		config.TransportURL = e.Transport
	}
	if config.Store == nil {
		config.StoreURL = e.Store
	}
	config.Cipher, err = e.Cipher()
	if err != nil {
		return nil, err
	}
	config.Logger = e.Logger
	b, err = bus.Open(ctx, config)
	if err == nil {
		e.opened = append(e.opened, b)
	}
	return b, err
}

// OpenTransport opens the transport alone.
func (e *Env) OpenTransport(ctx context.Context) (transport.Transport, error) {
	if e.Transport == "" {
		return nil, errNoTransport
	}
	t, err := transport.Open(ctx, e.Transport)
	if err == nil {
		e.opened = append(e.opened, t)
	}
	return t, err
}

func (e *Env) openStore(ctx context.Context, location string) (*blobstore.Store, error) {
	store, err := blobstore.Open(ctx, location)
	if err == nil {
		e.opened = append(e.opened, store)
	}
	return store, err
}
