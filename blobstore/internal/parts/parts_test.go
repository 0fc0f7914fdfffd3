package parts

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/pause"
	"github.com/claimbus/claimbus/internal/retry"
)

const roundTrip = 20 * time.Millisecond

var (
	s3Limits = Limits{MinPart: 5 << 20, MaxPart: 5 << 30, MaxParts: 10_000, Whole: 8 << 20, Parallel: 16}
	must     = blobtest.Must
)

// gauge records the highest value of a sum.
type gauge struct {
	mu        sync.Mutex
	now, peak int64
}

func (g *gauge) add(n int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.peak = max(g.peak, g.now)
}

// server is an Upload and a Fetch whose requests take a round trip.
type server struct {
	inFlight *gauge // bytes
	refuse   func(index int) error
	keep     bool
	rate     int64 // bytes a second on one connection

	requests atomic.Int64
	mu       sync.Mutex
	parts    map[int][]byte
	data     []byte
	aborted  bool
}

func newServer() *server {
	return &server{inFlight: new(gauge), parts: map[int][]byte{}, rate: 80 << 20}
}

func (s *server) request(ctx context.Context, size int64) error {
	s.requests.Add(1)
	s.inFlight.add(size)
	defer s.inFlight.add(-size)
	return pause.For(ctx, roundTrip)
}

func (s *server) Whole(ctx context.Context, body *io.SectionReader) error {
	return errors.Join(s.Part(ctx, 0, body), s.Commit(ctx, 1))
}

func (s *server) Begin(context.Context) error { return nil }

func (s *server) Part(ctx context.Context, index int, body *io.SectionReader) error {
	err := s.request(ctx, body.Size())
	if err == nil && s.refuse != nil {
		err = s.refuse(index)
	}
	if err != nil || !s.keep {
		return err
	}
	data := make([]byte, body.Size())
	if _, err := io.ReadFull(body, data); err != nil {
		return fault.ErrUnavailable // as an HTTP client would have it
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.parts[index] = data
	return nil
}

func (s *server) Commit(_ context.Context, count int) error {
	for index := range count {
		s.data = append(s.data, s.parts[index]...)
	}
	return nil
}

func (s *server) Abort(ctx context.Context) { s.aborted = ctx.Err() == nil }

func (s *server) fetch(ctx context.Context, offset, length int64) (Range, error) {
	data := s.data[offset:min(offset+length, int64(len(s.data)))]
	body := io.NopCloser(paced{bytes.NewReader(data), &s.rate})
	return Range{Body: body, Length: int64(len(data)), Total: int64(len(s.data))}, s.request(ctx, min(length, directSize))
}

type paced struct {
	r    io.Reader
	rate *int64
}

func (p paced) Read(into []byte) (int, error) {
	n, err := p.r.Read(into[:min(len(into), 256<<10)])
	time.Sleep(time.Duration(int64(n) * int64(time.Second) / *p.rate))
	return n, err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) { return len(p), nil }

func blank(size int64) io.Reader { return io.LimitReader(zeros{}, size) }

// inBubble runs a test on a fake clock, and checks that it gives all memory back.
func inBubble(t *testing.T, test func(t *testing.T)) {
	synctest.Test(t, test)
	wantBudgetFree(t)
}

func wantBudgetFree(t *testing.T) {
	t.Helper()
	if !budget.TryAcquire(budgetSize) || !readAheadBudget.TryAcquire(readAheadSize) || transfers.Load() != 0 {
		t.Fatal("part of the budget is still held")
	}
	budget.Release(budgetSize)
	readAheadBudget.Release(readAheadSize)
}

func TestManyStreamsShareTheBudget(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		inFlight := new(gauge)
		var streams sync.WaitGroup
		for range 50 {
			streams.Go(func() {
				if err := Put(t.Context(), &server{inFlight: inFlight}, s3Limits, blank(30<<20), -1); err != nil {
					t.Error(err)
				}
			})
		}
		if streams.Wait(); inFlight.peak != budgetSize {
			t.Errorf("%d bytes were in flight at once, want the budget of %d", inFlight.peak, budgetSize)
		}
	})
}

func TestStalledTransfersBlockNobody(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		source := newServer()
		source.data = blobtest.Content(40 << 20)
		var paused []io.ReadCloser
		for range 4 {
			body, err := Get(t.Context(), source.fetch, 0, 16)
			must(t, err)
			defer body.Close()
			blobtest.WantRest(t, io.LimitReader(body, 9<<20), source.data[:9<<20])
			paused = append(paused, body)
		}
		var stalled sync.WaitGroup
		resume := make(chan struct{})
		for range 12 {
			stalled.Go(func() {
				r := io.MultiReader(blank(1<<20), blobtest.Midway(func() { <-resume }), blank(6<<20))
				if err := Put(t.Context(), newServer(), s3Limits, r, -1); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()

		start := time.Now()
		must(t, Put(t.Context(), newServer(), s3Limits, blank(1000), -1))
		if waited := time.Since(start); waited != roundTrip {
			t.Errorf("a small blob took %v", waited)
		}
		must(t, Put(t.Context(), newServer(), s3Limits, blank(100<<20), -1))
		time.Sleep(2 * idleLimit)
		wantBudgetFree(t)

		close(resume)
		stalled.Wait()
		for _, body := range paused {
			blobtest.WantRest(t, body, source.data[9<<20:])
		}
	})
}

func TestDownloadsFeedUploads(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		source, start := newServer(), time.Now()
		source.data = make([]byte, 16<<20)
		var copies sync.WaitGroup
		for i := range 20 {
			copies.Go(func() {
				body, err := Get(t.Context(), source.fetch, 0, 16)
				if err == nil {
					defer body.Close()
					err = Put(t.Context(), newServer(), s3Limits, body, []int64{-1, 16 << 20}[i%2])
				}
				if err != nil {
					t.Error(err)
				}
			})
		}
		if copies.Wait(); time.Since(start) >= idleLimit {
			t.Error("the copies waited for each other until a download gave up its memory")
		}
	})
}

func TestDownloadReadsAheadWithinTheBudget(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		source := newServer()
		source.data = blobtest.Content(100<<20 + 1)
		body, err := Get(t.Context(), source.fetch, 7, 32)
		must(t, err)
		defer body.Close()
		blobtest.WantRest(t, body, source.data[7:])
		if peak := source.inFlight.peak; peak <= readAheadSize/2 || peak > readAheadSize {
			t.Errorf("%d bytes were asked for at once, want nearly %d", peak, readAheadSize)
		}
	})
}

func TestOneRequestServesWhileItKeepsUp(t *testing.T) {
	data := blobtest.Content(60<<20 + 1)
	for slowFrom, want := range map[int]int64{len(data): 2, 0: 30, 27 << 20: 15, 57 << 20: 2} {
		inBubble(t, func(t *testing.T) {
			source := newServer()
			source.data, source.rate = data, 2*fastRate
			body, err := Get(t.Context(), source.fetch, 0, 16)
			must(t, err)
			defer body.Close()
			blobtest.WantRest(t, io.LimitReader(body, int64(slowFrom)), data[:slowFrom])
			time.Sleep(time.Second) // the reader's own pauses do not count
			source.rate = fastRate / 3
			blobtest.WantRest(t, body, data[slowFrom:])
			if got := source.requests.Load(); got != want {
				t.Errorf("slow from byte %d: %d requests, want %d", slowFrom, got, want)
			}
		})
	}
}

func TestAShortBlobComesFromADistantStoreInRangesAtOnce(t *testing.T) {
	for size, requests := range map[int]int64{firstSize: 1, 16 << 20: 7} {
		inBubble(t, func(t *testing.T) {
			source := newServer()
			source.data = blobtest.Content(size)
			began := time.Now()
			body, err := Get(t.Context(), source.fetch, 0, 16)
			must(t, err)
			defer body.Close()
			blobtest.WantRest(t, body, source.data)
			firstAlone := roundTrip + time.Duration(firstSize*int64(time.Second)/source.rate)
			if took, got := time.Since(began), source.requests.Load(); took > firstAlone || got != requests {
				t.Errorf("%d bytes took %v and %d requests, want %v and %d", size, took, got, firstAlone, requests)
			}
		})
	}
}

func TestAPausedReaderGivesUpItsLongRequest(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		source := newServer()
		source.data, source.rate = blobtest.Content(40<<20), 2*fastRate
		body, err := Get(t.Context(), source.fetch, 0, 16)
		must(t, err)
		defer body.Close()
		time.Sleep(2 * idleLimit)
		blobtest.WantRest(t, io.LimitReader(body, 1000), source.data[:1000])
		time.Sleep(2 * idleLimit)
		blobtest.WantRest(t, body, source.data[1000:])
		if got := source.requests.Load(); got != 3 {
			t.Errorf("%d requests, want one at the start and one after each pause", got)
		}
	})
}

func TestBlobOfSeveralLongRanges(t *testing.T) {
	const total = firstSize + 2*longSize + 5
	inBubble(t, func(t *testing.T) {
		var offsets []int64
		body, err := Get(t.Context(), func(_ context.Context, offset, length int64) (Range, error) {
			offsets, length = append(offsets, offset), min(length, total-offset)
			return Range{Body: io.NopCloser(blank(length)), Length: length, Total: total}, nil
		}, 0, 16)
		must(t, err)
		defer body.Close()
		if n, err := io.Copy(io.Discard, body); n != total || err != nil || !slices.Equal(offsets, []int64{0, firstSize, firstSize + longSize, firstSize + 2*longSize}) {
			t.Errorf("read %d bytes from the offsets %v: %v", n, offsets, err)
		}
	})
}

func TestBodyThatEndsEarly(t *testing.T) {
	body, err := Get(t.Context(), func(context.Context, int64, int64) (Range, error) {
		return Range{Body: io.NopCloser(strings.NewReader("abc")), Length: 4, Total: 4}, nil
	}, 0, 16)
	must(t, err)
	defer body.Close()
	if _, err := io.ReadAll(body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v, want an unexpected EOF", err)
	}
}

func TestWrongRangeIsRefused(t *testing.T) {
	for _, contentRange := range []*string{nil, new("bytes 0-9/10"), new("bytes 5-9/*")} {
		if _, err := HTTPRange(io.NopCloser(nil), 5, new(int64(10)), contentRange, nil); err == nil {
			t.Errorf("the range %v passed for one from byte 5", contentRange)
		}
	}
}

func TestPartsAreRetriedThenAborted(t *testing.T) {
	data := blobtest.Content(17 << 20)
	for _, source := range []func() io.Reader{
		func() io.Reader { return bytes.NewReader(data) },
		func() io.Reader { return blobtest.Stream(data) },
	} {
		for _, failures := range []int64{retry.MaxTries - 1, retry.MaxTries} {
			inBubble(t, func(t *testing.T) {
				var tries atomic.Int64
				s := newServer()
				s.keep, s.refuse = true, func(index int) error {
					if index == 1 && tries.Add(1) <= failures {
						return fault.ErrUnavailable
					}
					return nil
				}
				err := Put(t.Context(), s, s3Limits, source(), int64(len(data)))
				if failures < retry.MaxTries && (err != nil || !bytes.Equal(s.data, data)) ||
					failures == retry.MaxTries && (!errors.Is(err, fault.ErrUnavailable) || !s.aborted || s.data != nil) {
					t.Errorf("after %d failures: %v, %d bytes stored, aborted: %v", failures, err, len(s.data), s.aborted)
				}
			})
		}
	}
}

func TestShortFileIsNotAnOutage(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		s := newServer()
		s.keep = true
		if err := Put(t.Context(), s, s3Limits, strings.NewReader("abc"), 4); !errors.Is(err, errShort) || errors.Is(err, fault.ErrUnavailable) {
			t.Errorf("got %v, want the source blamed", err)
		}
	})
}

func TestLargePartsGoThroughFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	inBubble(t, func(t *testing.T) {
		s, data := newServer(), blobtest.Content(2*largestBuffered+10)
		s.keep = true
		limits := Limits{MinPart: largestBuffered + 1, MaxPart: 1 << 30, MaxParts: 100, Parallel: 16}
		must(t, Put(t.Context(), s, limits, blobtest.Stream(data), -1))
		if left, _ := os.ReadDir(dir); !bytes.Equal(s.data, data) || len(left) > 0 {
			t.Errorf("stored %d of %d bytes, and left the files %v", len(s.data), len(data), left)
		}
	})
}

func TestTooLarge(t *testing.T) {
	for _, size := range []int64{31, -1} {
		inBubble(t, func(t *testing.T) {
			s, limits := newServer(), Limits{MinPart: 10, MaxPart: 10, MaxParts: 3, Parallel: 1}
			must(t, Put(t.Context(), newServer(), limits, blank(30), min(size, 30)))
			if err := Put(t.Context(), s, limits, blank(31), size); !errors.Is(err, fault.ErrTooLarge) || size > 0 && s.requests.Load() > 0 {
				t.Errorf("size %d: %v after %d requests", size, err, s.requests.Load())
			}
		})
	}
}

func TestPartSizesReachTheLimit(t *testing.T) {
	var total, buffered int64
	for index := range s3Limits.MaxParts {
		size := s3Limits.streamPart(-1, index)
		if size < s3Limits.MinPart || size > s3Limits.MaxPart {
			t.Fatalf("part %d has %d bytes", index, size)
		}
		if total += size; size <= largestBuffered {
			buffered += size
		}
	}
	if total < 7<<40 || buffered < 33<<30 {
		t.Errorf("a stream of unknown length reaches %d GiB, and %d without files", total>>30, buffered>>30)
	}
	for _, size := range []int64{17 << 20, 50<<30 + 1, 5 << 40, 10_000 * 5 << 30} {
		for _, part := range []int64{s3Limits.streamPart(size, 0), s3Limits.unbufferedPart(size)} {
			if part < s3Limits.MinPart || part > s3Limits.MaxPart || ceilDiv(size, part) > int64(s3Limits.MaxParts) {
				t.Errorf("%d bytes are cut into parts of %d", size, part)
			}
		}
	}
}

func TestEqualPartsDoNotGrow(t *testing.T) {
	limits := s3Limits
	limits.EqualParts = true
	for index := range limits.MaxParts {
		if size := limits.streamPart(-1, index); size != limits.MinPart {
			t.Fatalf("part %d has %d bytes", index, size)
		}
	}
}
