package testsvc

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// GCS is a server with the JSON API of Google Cloud Storage. It takes no credentials.
type GCS struct {
	Endpoint string // http://host:port
	restartable
}

// FakeGCS starts fake-gcs-server. It keeps its data in memory, so a restart empties it.
func FakeGCS(t testing.TB) *GCS {
	t.Helper()
	const version = "1.56.1"
	dir := Install(t, "fake-gcs-server-"+version, "the tests build it with go install, which needs the Go module proxy", func(dir string) *exec.Cmd {
		cmd := exec.Command("go", "install", "github.com/fsouza/fake-gcs-server@v"+version)
		cmd.Env = append(os.Environ(), "GOBIN="+dir)
		return cmd
	})
	port := Port(t)
	g := &GCS{Endpoint: "http://" + Address(port)}
	g.run(func() *Process {
		cmd := exec.Command(filepath.Join(dir, "fake-gcs-server"), "-scheme", "http", "-host", "127.0.0.1", "-port", fmt.Sprint(port),
			"-public-host", Address(port), "-backend", "memory", "-data", t.TempDir(), "-log-level", "error")
		return Start(t, cmd).Await(Listening(Address(port)))
	})
	return g
}

// Bucket creates an empty bucket and returns its name.
func (g *GCS) Bucket(t testing.TB) string {
	t.Helper()
	name := freshName()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, g.Endpoint+"/storage/v1/b", strings.NewReader(`{"name": "`+name+`"}`))
	must(t, err)
	must(t, expectSuccess(request))
	return name
}

// StoreURL creates an empty bucket and returns the URL of a store in it.
func (g *GCS) StoreURL(t testing.TB) string {
	t.Helper()
	return "gs://" + g.Bucket(t) + "/store?endpoint=" + g.Endpoint
}
