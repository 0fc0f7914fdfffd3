package main

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
	"github.com/dustin/go-humanize"
)

const blobsInFolder = 1000

// BenchmarkConsole runs the command on a MinIO with CLAIMBUS_BENCH_LETTERS dead
// letters and CLAIMBUS_BENCH_BLOBS blobs. CLAIMBUS_BENCH_DIR keeps the filled
// store for the next run.
func BenchmarkConsole(b *testing.B) {
	letters, blobs := benchSize(b, "CLAIMBUS_BENCH_LETTERS", "1000"), benchSize(b, "CLAIMBUS_BENCH_BLOBS", "10000")
	dir := filepath.Join(cmp.Or(os.Getenv("CLAIMBUS_BENCH_DIR"), b.TempDir()), fmt.Sprint(letters, "-", blobs))
	bucket, filled := filepath.Join(dir, "data", "bench"), filepath.Join(dir, "filled")
	minio := testsvc.MinIOIn(b, dir)
	minio.Setenv(b)
	location := "s3://bench/store?region=us-east-1&endpoint=" + minio.Endpoint
	if _, err := os.Stat(filled); err != nil {
		began := time.Now()
		benchCheck(b, os.MkdirAll(bucket, 0o755))
		minio.Restart() // which finds the bucket
		store, err := blobstore.Open(b.Context(), location)
		benchCheck(b, err)
		defer store.Close()
		fillLetters(b, store, letters)
		b.Logf("%d letters took %v", letters, time.Since(began))
		fillBlobs(b, store, filepath.Join(bucket, "store"), blobs)
		b.Logf("the fill took %v", time.Since(began))
		benchCheck(b, os.WriteFile(filled, nil, 0o600))
		minio.Restart() // which empties its caches
	}
	for b.Loop() {
		measureConsole(b, clitest.NewShell(b, minio.Env()...), location, letters, blobs)
	}
}

func measureConsole(b *testing.B, shell *clitest.Shell, location string, letters, blobs int) {
	began := time.Now()
	served := shell.Start(shell.Command("console", "--listen", "127.0.0.1:0", "--store", location))
	var link []string
	for pattern := regexp.MustCompile(`(http://\S+/)\?token=(\w+)\n`); link == nil; time.Sleep(time.Millisecond) {
		link = pattern.FindStringSubmatch(served.Out.String())
		if time.Since(began) > 10*time.Minute {
			b.Fatal("no link: ", served.Err.String())
		}
	}
	var slowest time.Duration
	get := func(page string) string {
		asked := time.Now()
		request, _ := http.NewRequestWithContext(b.Context(), http.MethodGet, link[1]+page, nil)
		request.Header.Set("Authorization", "Bearer "+link[2])
		response, err := http.DefaultClient.Do(request)
		benchCheck(b, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil || response.StatusCode != http.StatusOK {
			b.Fatalf("%s: %v\n%s", page, err, body)
		}
		slowest = max(slowest, time.Since(asked))
		return string(body)
	}
	// await fails if a page that is not whole shows no progress.
	await := func(page, whole, progress string, every time.Duration) {
		for text := get(page); !strings.Contains(text, whole); text = get(page) {
			if !strings.Contains(text, progress) || time.Since(began) > 2*time.Hour {
				b.Fatalf("%s shows neither %q nor progress:\n%s", page, whole, text)
			}
			time.Sleep(every)
		}
	}
	await("letters?view=list", `class="lead"`, "<progress", 10*time.Millisecond)
	b.ReportMetric(time.Since(began).Seconds(), "first-letters-s")
	await("letters", "data-complete", "<progress", time.Second)
	b.ReportMetric(time.Since(began).Seconds(), "all-letters-s")
	await("storage", "In "+humanize.Comma(int64(blobs))+" blobs<", `data-poll="700"`, time.Second)
	b.ReportMetric(time.Since(began).Seconds(), "all-blobs-s")
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-while-reading-ms")

	if text := get("letters"); !strings.Contains(text, ">"+humanize.Comma(int64(letters))+" letters<") {
		b.Fatalf("not all the letters are there:\n%s", text)
	}
	letter := regexp.MustCompile(`letter\?key=[^"]+`).FindString(get("letters?view=list"))
	slowest = 0
	for range 5 {
		for _, page := range []string{
			"", "queues", "storage", "actions", "letters", "letters?view=list&page=1000", letter, "find?id=order-7",
			"letters?q=absent", "letters?id=order-77", "letters?type=charge", "letters?error=timed+out", "letters?header=tenant:+t42",
		} {
			get(page)
		}
	}
	b.ReportMetric(float64(slowest.Milliseconds()), "slowest-once-read-ms")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", served.Process.Pid))
	benchCheck(b, err)
	peak, err := strconv.Atoi(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindStringSubmatch(string(status))[1])
	benchCheck(b, err)
	b.ReportMetric(float64(peak)/1024, "peak-MiB")
	served.Signal(os.Interrupt).Exits(0)
}

func benchSize(b *testing.B, variable, otherwise string) int {
	n, err := strconv.Atoi(cmp.Or(os.Getenv(variable), otherwise))
	benchCheck(b, err)
	return n
}

func benchCheck(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func benchQueue(n int) string { return []string{"billing", "shipping", "invoices", "search"}[n%4] }

// fillLetters puts each letter through the S3 API, in one folder for each queue.
func fillLetters(b *testing.B, store *blobstore.Store, count int) {
	records := ledger.New(store, nil)
	group, ctx := errgroup.WithContext(b.Context())
	group.SetLimit(32)
	for n := range count {
		group.Go(func() error {
			e := &databus.Envelope{
				ID: fmt.Sprint("order-", n), Type: "ChargeCard", ContentType: "application/json", Body: fmt.Appendf(nil, `{"order":%d}`, n),
				Headers: map[string]string{"tenant": fmt.Sprint("t", n%100), "traceparent": "00-" + databus.Digest(fmt.Append(nil, n)) + "-00f067aa0ba902b7-01"},
			}
			letter := ledger.Letter{
				ID: e.ID, Type: e.Type, Queue: benchQueue(n), State: ledger.Dead, Reason: "attempts-exhausted", Attempts: 4,
				Time:  time.Now().Add(-time.Duration(n) * time.Second),
				Error: fmt.Sprintf("charging order %d: Post \"https://gateway-%c.example.com/charges\": the request timed out after 30s", n, 'a'+n%25),
			}
			return records.PutLetter(ctx, ledger.LetterKey{Identity: ledger.Identify(databus.Queue(letter.Queue), e, 0)}, letter, e)
		})
	}
	benchCheck(b, group.Wait())
}

// fillBlobs puts one blob of each folder through the S3 API, and links the rest to
// it on disk. MinIO keeps a small object as KEY/xl.meta, which does not hold the
// key, so it lists and serves each link as an object of its own.
func fillBlobs(b *testing.B, store *blobstore.Store, root string, count int) {
	var original, key string
	for n := range count {
		nth := n / blobsInFolder
		folder := layout.NewFolder(layout.Queue(benchQueue(nth)), time.Now().Add(-time.Duration(nth/4)*time.Hour), 365*24*time.Hour)
		key = fmt.Sprintf("%s/%s.%s", folder.Dir(), layout.MessageUUID(fmt.Sprint("order-", n)), layout.Digest([]byte("blob")))
		file := filepath.Join(root, key, "xl.meta")
		if n%blobsInFolder == 0 {
			benchCheck(b, store.PutBytes(b.Context(), key, []byte("blob")))
			original = file
			continue
		}
		benchCheck(b, os.MkdirAll(filepath.Dir(file), 0o755))
		if err := os.Link(original, file); !os.IsExist(err) {
			benchCheck(b, err)
		}
	}
	last, err := store.Get(b.Context(), key)
	benchCheck(b, err)
	defer last.Close()
	if data, err := io.ReadAll(last); string(data) != "blob" {
		b.Fatalf("MinIO serves a linked blob as %q: %v", data, err)
	}
}
