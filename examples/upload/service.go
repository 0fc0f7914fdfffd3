package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
)

// brokerWait is how long a finished upload waits for a broker that is down.
const brokerWait = 30 * time.Second

// uploadHandler answers 202 only once the store has the file and the broker
// has the message, both durably.
func uploadHandler(b *bus.Bus, maxSize int64) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /uploads/{name}", func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		if len(name) > 255 || !utf8.ValidString(name) {
			http.Error(w, "the name must be at most 255 bytes of UTF-8", http.StatusBadRequest)
			return
		}
		// SendAsync returns when the body is stored, so that the timeout is the broker's alone.
		upload := Upload{Name: name, Content: databus.FromReader(http.MaxBytesReader(w, r.Body, maxSize))}
		pending := b.SendAsync(r.Context(), queue, upload)
		waiting, cancel := context.WithTimeout(r.Context(), brokerWait)
		defer cancel()
		id, err := pending.Wait(waiting)
		if err != nil {
			slog.Warn("an upload was not accepted", "id", id, "error", err)
			status := statusFor(err)
			http.Error(w, http.StatusText(status), status)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(http.StatusAccepted)
		fmt.Fprintln(w, id)
	})
	return mux
}

func statusFor(err error) int {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, bus.ErrPaused), errors.Is(err, bus.ErrUnavailable), errors.Is(err, bus.ErrOutcomeUnknown):
		return http.StatusServiceUnavailable
	case errors.Is(err, io.ErrUnexpectedEOF):
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}

// pausable is a Bus, which pauses sending, or an Endpoint, which pauses handling.
type pausable interface {
	Pause()
	Resume()
}

// adminHandler serves the readiness probe, and the flag that stops the work
// without a restart.
func adminHandler(b *bus.Bus, work pausable) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		if err := b.Health(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("PUT /pause", func(http.ResponseWriter, *http.Request) { work.Pause() })
	mux.HandleFunc("DELETE /pause", func(http.ResponseWriter, *http.Request) { work.Resume() })
	return mux
}
