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

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
)

// brokerWait is how long a finished upload waits for a broker that is down.
const brokerWait = 30 * time.Second

type service struct {
	bus     *bus.Bus
	maxSize int64
}

func uploadHandler(b *bus.Bus, maxSize int64) http.Handler {
	s := service{b, maxSize}
	mux := http.NewServeMux()
	mux.Handle("PUT /uploads/{name}", route(s.uploadAndSend))
	mux.Handle("PUT /drafts", route(s.uploadDraft))
	mux.Handle("GET /drafts/{token}/{name}", route(s.downloadDraft))
	mux.Handle("POST /drafts/{token}/{name}", route(s.sendDraft))
	return mux
}

// route checks the file's name, and turns an error into a status.
type route func(http.ResponseWriter, *http.Request) error

func (handle route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if name := r.PathValue("name"); len(name) > 255 || !utf8.ValidString(name) {
		http.Error(w, "the name must be at most 255 bytes of UTF-8", http.StatusBadRequest)
		return
	}
	if err := handle(w, r); err != nil {
		slog.Warn("a request failed", "route", r.Pattern, "error", err) // not the path, which has the token
		status := statusFor(err)
		http.Error(w, http.StatusText(status), status)
	}
}

func (s service) store(w http.ResponseWriter, r *http.Request) (databus.Upload, error) {
	body := databus.FromReader(http.MaxBytesReader(w, r.Body, s.maxSize))
	return s.bus.Upload(r.Context(), queue, body.Downloadable())
}

// send answers 202 only once the broker durably has the message. It transfers no
// file, so it could as well be an outbox's Send in a short transaction.
func (s service) send(w http.ResponseWriter, r *http.Request, stored databus.Upload) error {
	ctx, cancel := context.WithTimeout(r.Context(), brokerWait)
	defer cancel()
	// With the upload's ID, a request that is repeated makes a duplicate, and no new message.
	id, err := s.bus.Send(ctx, queue, Upload{Name: r.PathValue("name"), Content: stored.Blob}, bus.WithID(stored.ID))
	if err == nil {
		answer(w, http.StatusAccepted, id)
	}
	return err
}

func (s service) uploadAndSend(w http.ResponseWriter, r *http.Request) error {
	stored, err := s.store(w, r)
	if err != nil {
		return err
	}
	return s.send(w, r, stored)
}

func (s service) uploadDraft(w http.ResponseWriter, r *http.Request) error {
	stored, err := s.store(w, r)
	if err == nil {
		answer(w, http.StatusCreated, stored.Token)
	}
	return err
}

func (s service) sendDraft(w http.ResponseWriter, r *http.Request) error {
	stored, err := s.bus.ResumeUpload(r.Context(), r.PathValue("token"))
	if err != nil {
		return err
	}
	return s.send(w, r, stored)
}

// downloadDraft sends the browser to the store, or serves the file where it cannot.
func (s service) downloadDraft(w http.ResponseWriter, r *http.Request) error {
	stored, err := s.bus.ResumeUpload(r.Context(), r.PathValue("token"))
	if err != nil {
		return err
	}
	name := r.PathValue("name")
	link, err := stored.Blob.DownloadURL(r.Context(), name, time.Minute)
	if err == nil {
		http.Redirect(w, r, link.URL, http.StatusSeeOther)
		return nil
	}
	if !errors.Is(err, databus.ErrNoLink) {
		return err
	}
	file, err := stored.Blob.File(r.Context())
	if err != nil {
		return err
	}
	defer file.Close()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", blobstore.Attachment(name))
	http.ServeContent(w, r, "", time.Time{}, file)
	return nil
}

func answer(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	fmt.Fprintln(w, text)
}

func statusFor(err error) int {
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, bus.ErrPaused), errors.Is(err, bus.ErrUnavailable), errors.Is(err, bus.ErrOutcomeUnknown):
		return http.StatusServiceUnavailable
	case errors.Is(err, databus.ErrNoUpload):
		return http.StatusNotFound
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
