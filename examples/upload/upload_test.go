package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/internal/testrig/clitest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func start(t *testing.T, args ...string) {
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- run(ctx, args) }()
	t.Cleanup(func() {
		stop()
		if err := <-done; err != nil {
			t.Errorf("upload %s: %v", args[0], err)
		}
	})
}

// call returns status 0 if there was no answer.
func call(t *testing.T, method, url string, body []byte) (status int, text string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+url, bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, strings.TrimSpace(string(answer))
}

func TestUploadsReachTheWorker(t *testing.T) {
	minio := testsvc.MinIO(t)
	minio.Setenv(t)
	t.Setenv("CLAIMBUS_STORE", minio.StoreURL(t))
	t.Setenv("CLAIMBUS_TRANSPORT", testsvc.RabbitMQURL(t))
	address := func() string { return testsvc.Address(testsvc.Port(t)) }
	service, serviceAdmin, workerAdmin, out := address(), address(), address(), t.TempDir()
	start(t, "serve", "-listen", service, "-admin", serviceAdmin, "-max-size", "21000000")
	start(t, "work", "-admin", workerAdmin, "-out", out, "-paused")

	awaitStatus := func(url string, want int) {
		t.Helper()
		clitest.Eventually(t, url, func() bool {
			status, _ := call(t, http.MethodGet, url, nil)
			return status == want
		})
	}
	expect := func(want int, method, url string, body []byte) string {
		t.Helper()
		status, text := call(t, method, url, body)
		if status != want {
			t.Fatalf("%s %s: got %d %s, want %d", method, url, status, text, want)
		}
		return text
	}
	awaitStatus(service+"/", http.StatusNotFound)
	awaitStatus(serviceAdmin+"/ready", http.StatusOK)
	awaitStatus(workerAdmin+"/ready", http.StatusOK)

	large := make([]byte, 20_000_000) // over RabbitMQ's default limit of 16 MiB
	rand.Read(large)
	sent := map[string][]byte{}
	sent[expect(http.StatusAccepted, http.MethodPut, service+"/uploads/large.bin", large)] = large
	expect(http.StatusRequestEntityTooLarge, http.MethodPut, service+"/uploads/over.bin", make([]byte, 21_000_001))

	expect(http.StatusOK, http.MethodPut, serviceAdmin+"/pause", nil)
	expect(http.StatusServiceUnavailable, http.MethodPut, service+"/uploads/refused.txt", []byte("refused"))
	expect(http.StatusOK, http.MethodDelete, serviceAdmin+"/pause", nil)
	sent[expect(http.StatusAccepted, http.MethodPut, service+"/uploads/..%2Fsmall.txt", []byte("small"))] = []byte("small")

	if saved, _ := os.ReadDir(out); len(saved) > 0 {
		t.Fatalf("the paused worker saved %v", saved)
	}
	expect(http.StatusOK, http.MethodDelete, workerAdmin+"/pause", nil)
	for id, want := range sent {
		var got []byte
		clitest.Eventually(t, "the worker", func() bool {
			var err error
			got, err = os.ReadFile(filepath.Join(out, id))
			return err == nil
		})
		if !bytes.Equal(got, want) {
			t.Errorf("upload %s changed on its way", id)
		}
	}
	if saved, _ := os.ReadDir(out); len(saved) != len(sent) {
		t.Errorf("the worker saved %v, want %d files", saved, len(sent))
	}

	if minio.Killable() {
		minio.Kill()
		awaitStatus(serviceAdmin+"/ready", http.StatusServiceUnavailable)
		minio.Restart()
		awaitStatus(serviceAdmin+"/ready", http.StatusOK)
	}
}

func TestDrafts(t *testing.T) {
	t.Run("NoServer", func(t *testing.T) {
		t.Setenv("CLAIMBUS_STORE", "")
		t.Setenv("CLAIMBUS_TRANSPORT", "")
		testDrafts(t)
	})
	t.Run("MinIO", func(t *testing.T) {
		minio := testsvc.MinIO(t)
		minio.Setenv(t)
		t.Setenv("CLAIMBUS_STORE", minio.StoreURL(t))
		t.Setenv("CLAIMBUS_TRANSPORT", "sqlite://queue.db")
		testDrafts(t)
	})
}

func testDrafts(t *testing.T) {
	t.Chdir(t.TempDir())
	address := func() string { return testsvc.Address(testsvc.Port(t)) }
	service := address()
	start(t, "serve", "-listen", service, "-admin", address())
	start(t, "work", "-admin", address())
	var token string
	clitest.Eventually(t, "the service", func() bool {
		var status int
		status, token = call(t, http.MethodPut, service+"/drafts", []byte("draft"))
		return status == http.StatusCreated
	})
	draft := service + "/drafts/" + token + "/notes.txt"
	if status, text := call(t, http.MethodGet, draft, nil); status != http.StatusOK || text != "draft" {
		t.Fatalf("the download is %d %q", status, text)
	}
	if status, _ := call(t, http.MethodPost, service+"/drafts/wrong/notes.txt", nil); status != http.StatusNotFound {
		t.Fatalf("a wrong token gives %d", status)
	}
	status, id := call(t, http.MethodPost, draft, nil)
	if status != http.StatusAccepted {
		t.Fatalf("sending gives %d %s", status, id)
	}
	clitest.Eventually(t, "the worker", func() bool {
		saved, _ := os.ReadFile(filepath.Join("processed", id))
		return string(saved) == "draft"
	})
}
