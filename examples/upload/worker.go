package main

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/bus"
)

// newWorker saves each upload in a folder, under its message's ID. A message
// can be handled twice; it then writes the same file again.
func newWorker(b *bus.Bus, dir string) *bus.Endpoint {
	endpoint := b.Endpoint(queue, bus.EndpointConfig{Concurrency: 4})
	bus.Handle(endpoint, func(ctx context.Context, m *bus.Message[Upload]) error {
		id, err := uuid.Parse(m.ID) // nothing from a message goes into a path unchecked
		if err != nil {
			return bus.Permanent(err) // no retry can help
		}
		if err = os.MkdirAll(dir, 0o750); err == nil {
			err = m.Body.Content.SaveTo(ctx, filepath.Join(dir, id.String()))
		}
		if _, disk := errors.AsType[*fs.PathError](err); disk {
			return bus.Unavailable(err) // a full disk is not the message's fault, and costs no attempt
		} else if err != nil {
			return err
		}
		slog.Info("saved an upload", "id", id, "name", m.Body.Name, "bytes", m.Body.Content.Size())
		return nil
	})
	return endpoint
}
