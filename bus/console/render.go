package console

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"github.com/claimbus/claimbus/blobstore"
)

//go:embed templates assets
var files embed.FS

func isAsset(name string) bool {
	_, err := fs.Stat(files, "assets/"+name)
	return err == nil
}

// templates has a template for each page, named as its file is, and their parts.
var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(formats).ParseFS(files, "templates/*.html"))
})

// How often a page asks for itself again.
const (
	whileWorking = 700 * time.Millisecond
	whileIdle    = 5 * time.Second
)

// frame is what surrounds a page.
type frame struct {
	Title   string
	Section string        // of the menu
	Poll    time.Duration // zero for a page that does not update itself
	User    User

	status int // zero is 200
}

func pollEvery(working bool) time.Duration {
	if working {
		return whileWorking
	}
	return whileIdle
}

// render writes a whole page or nothing. The template finds data in .Page.
func (r *request) render(name string, f frame, data any) error {
	f.User = r.user
	var page bytes.Buffer
	err := templates().ExecuteTemplate(&page, name+".html", struct {
		frame
		Page any
	}{f, data})
	if err != nil {
		return err
	}
	r.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if f.status != 0 {
		r.w.WriteHeader(f.status)
	}
	_, _ = page.WriteTo(r.w) // the browser has gone
	return nil
}

// refusal is an error with a page of its own.
type refusal struct {
	Status      int
	Title, Text string
}

func (e *refusal) Error() string { return e.Title + ". " + e.Text }

func badRequest(format string, args ...any) error {
	return &refusal{http.StatusBadRequest, "That request is not valid", fmt.Sprintf(format, args...) + " Nothing was changed."}
}

func (r *request) refuse(err error) {
	refused, ok := errors.AsType[*refusal](err)
	switch {
	case ok:
	case errors.Is(err, blobstore.ErrUnavailable):
		refused = &refusal{http.StatusServiceUnavailable, "The store does not answer", sentence(err)}
	case errors.Is(err, blobstore.ErrDenied):
		refused = &refusal{http.StatusBadGateway, "The store refuses the console", sentence(err)}
	default:
		refused = &refusal{http.StatusInternalServerError, "That did not work", sentence(err)}
	}
	if err := r.render("refusal", frame{Title: refused.Title, status: refused.Status}, refused); err != nil {
		http.Error(r.w, refused.Error(), refused.Status)
	}
}
