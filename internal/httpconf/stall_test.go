package httpconf

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/pause"
)

// drip yields one byte after each pause.
type drip struct {
	ctx    context.Context
	pauses []time.Duration
}

func (d *drip) Read([]byte) (int, error) {
	if len(d.pauses) == 0 {
		return 0, io.EOF
	}
	wait := d.pauses[0]
	d.pauses = d.pauses[1:]
	return 1, pause.For(d.ctx, wait)
}

// link takes a request's body, and answers, at a set pace.
type link struct{ up, down []time.Duration }

func (l link) Do(request *http.Request) (*http.Response, error) {
	if _, err := io.Copy(io.Discard, io.TeeReader(&drip{request.Context(), l.up}, puller{request.Body})); err != nil {
		return nil, err
	}
	return &http.Response{Body: io.NopCloser(&drip{request.Context(), l.down})}, nil
}

// puller reads as much as it is given to write.
type puller struct{ io.Reader }

func (p puller) Write(data []byte) (int, error) { return p.Read(data) }

func TestStallGuard(t *testing.T) {
	slow, silent := []time.Duration{9, 9, 9}, []time.Duration{9, 11}
	for name, test := range map[string]struct {
		link link
		want error
	}{
		"slow both ways":  {link{slow, slow}, nil},
		"silent upload":   {link{silent, slow}, fault.ErrUnavailable},
		"silent download": {link{slow, silent}, fault.ErrUnavailable},
	} {
		synctest.Test(t, func(t *testing.T) {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "http://127.0.0.1", &drip{t.Context(), make([]time.Duration, 3)})
			if err != nil {
				t.Fatal(err)
			}
			response, err := StallGuard{Client: test.link, Limit: 10}.Do(request)
			if err == nil {
				defer response.Body.Close()
				time.Sleep(time.Hour) // the caller's own time does not count
				_, err = io.ReadAll(response.Body)
			}
			if !errors.Is(err, test.want) || errors.Is(err, context.Canceled) {
				t.Errorf("%s: got %v, want %v", name, err, test.want)
			}
		})
	}
}
