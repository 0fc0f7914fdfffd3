package bus_test

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
)

type Pair struct{ A, B databus.Blob }

// transaction stands for an outbox.
type transaction struct{ rows []bus.Staged }

func (*transaction) Check() error { return nil }

func (tx *transaction) Put(_ context.Context, m bus.Staged) error {
	tx.rows = append(tx.rows, m)
	return nil
}

func (w *world) upload(b *bus.Bus, data []byte, options ...bus.SendOption) databus.Upload {
	w.Helper()
	upload, err := b.Upload(ctx, "work", databus.FromReader(bytes.NewReader(data)), options...)
	w.must(err)
	return upload
}

func (w *world) holds(blob databus.Blob, want []byte) {
	w.Helper()
	r, err := blob.Open(ctx)
	w.must(err)
	defer r.Close()
	got, err := io.ReadAll(r)
	w.must(err)
	equal(w, "the Blob has its bytes", bytes.Equal(got, want), true)
}

func (w *world) sweep() {
	w.Helper()
	_, err := janitor.Sweep(ctx, w.store, janitor.Config{})
	w.must(err)
}

func (w *world) failsWith(err, kind error, text string) {
	w.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		w.Fatalf("got %v, want %v with %q", err, kind, text)
	}
}

func TestAnUploadIsSentWhereItIs(t *testing.T) {
	for name, config := range map[string]bus.Config{"plain": {}, "encrypted": {Cipher: encrypt.Generate()}} {
		t.Run(name, func(t *testing.T) {
			for _, data := range [][]byte{{}, []byte("tiny"), noise(1, 300_000), bytes.Repeat([]byte("text "), 100_000)} {
				simply(t, func(w *world) {
					web, other := w.open(config), w.open(config)
					first := w.upload(web, data)
					second, err := web.UploadBeside(ctx, first, databus.FromBytes(noise(2, 9000)))
					w.must(err)
					stored := strings.Join(w.keys("blobs"), " ")

					w.after(23 * time.Hour)
					w.sweep()
					first, err = other.ResumeUpload(ctx, first.Token+"\r\n")
					w.must(err)
					second, err = other.ResumeUpload(ctx, second.Token)
					w.must(err)
					var tx transaction
					id, err := other.Send(other.Via(ctx, &tx), "work", Pair{first.Blob, second.Blob})
					w.must(err)
					equal(w, "blobs after the send", strings.Join(w.keys("blobs"), " "), stored)
					equal(w, "the ID starts with the upload's", strings.HasPrefix(id, first.ID), true)
					_, err = other.Forward(ctx, tx.rows[0].To, &tx.rows[0].Envelope).Wait(ctx)
					w.must(err)

					w.after(40 * 24 * time.Hour) // the queue's mark keeps it
					w.sweep()
					got := serve[Pair](w, web, bus.EndpointConfig{}, nil).all()
					equal(w, "ID", got[0].ID, id)
					w.holds(got[0].Body.A, data)
					w.holds(got[0].Body.B, noise(2, 9000))
				})
			}
		})
	}
}

func TestAnUploadThatIsLateOrGone(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		late, erased := w.upload(b, noise(1, 9000)), w.upload(b, noise(2, 9000))
		w.erase(janitor.Selection{IDs: []string{erased.ID}})
		refused := func(u databus.Upload, text string) {
			w.Helper()
			for _, queue := range []string{"work", "elsewhere"} {
				_, err := b.Send(ctx, queue, Pair{A: u.Blob})
				w.failsWith(err, databus.ErrNoUpload, text)
			}
			_, err := b.ResumeUpload(ctx, u.Token)
			w.failsWith(err, databus.ErrNoUpload, text)
		}
		refused(erased, "erased")
		w.after(time.Until(late.Deadline) + time.Second)
		refused(late, "expired")
		equal(w, "messages", serve[Pair](w, b, bus.EndpointConfig{}, nil).all() == nil, true)
	})
}

func TestAnUploadThatIsNeverSentGoesWithTheJanitor(t *testing.T) {
	simply(t, func(w *world) {
		u := w.upload(w.open(bus.Config{}), noise(1, 9000), bus.WithRetention(time.Hour))
		w.after(time.Until(u.Deadline) + time.Hour)
		w.sweep()
		equal(w, "the blob and its receipt", len(w.keys("blobs")), 2)
		w.after(time.Hour + time.Second)
		w.sweep()
		equal(w, "blobs", len(w.keys("blobs")), 0)
	})
}

func TestOnlyTheTokenItselfWorks(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		u := w.upload(b, noise(1, 9000))
		bad := []string{"", "../../marks/store", u.ID, u.Token + "A", strings.Repeat(u.Token, 1000), strings.ToLower(u.Token)}
		for i := range u.Token {
			altered := []byte(u.Token)
			altered[i] ^= 1
			bad = append(bad, string(altered), u.Token[:i])
		}
		for _, token := range bad {
			_, err := b.ResumeUpload(ctx, token)
			w.failsWith(err, databus.ErrNoUpload, "")
		}
		_, err := w.open(bus.Config{Cipher: encrypt.Generate()}).ResumeUpload(ctx, u.Token)
		w.failsWith(err, nil, "receipt")
	})
}

func TestAnUploadThatDoesNotSuitItsMessage(t *testing.T) {
	text := bytes.Repeat([]byte("text "), 50_000)
	for hint, c := range map[string]struct {
		queue  string
		option bus.SendOption
		second func(*world, *bus.Bus, databus.Upload) databus.Blob
	}{
		"uploaded for queue.work": {queue: "elsewhere"},
		"WithID":                  {option: bus.WithID("mine")},
		"WithDelay":               {option: bus.WithDelay(48 * time.Hour)},
		"WithRetention":           {option: bus.WithRetention(time.Hour)},
		"UploadBeside":            {second: func(w *world, b *bus.Bus, _ databus.Upload) databus.Blob { return w.upload(b, text).Blob }},
		"ResumeUpload": {second: func(w *world, _ *bus.Bus, _ databus.Upload) databus.Blob {
			return w.upload(w.open(bus.Config{}), text).Blob
		}},
		"Downloadable": {second: func(_ *world, _ *bus.Bus, u databus.Upload) databus.Blob { return u.Blob.Downloadable() }},
	} {
		t.Run(hint, func(t *testing.T) {
			simply(t, func(w *world) {
				b := w.open(bus.Config{})
				u := w.upload(b, text)
				message, queue, option := Pair{u.Blob, u.Blob}, "work", bus.WithHeader("a", "b")
				if c.second != nil {
					message.B = c.second(w, b, u)
				}
				if c.queue != "" {
					queue = c.queue
				}
				if c.option != nil {
					option = c.option
				}
				_, err := b.Send(b.Via(ctx, new(transaction)), queue, message, option)
				w.failsWith(err, nil, hint)

				_, err = b.Send(ctx, queue, message, option) // copies it
				w.must(err)
				calls := serveQueue[Pair](w, b, queue, bus.EndpointConfig{}, nil)
				w.after(49 * time.Hour)
				w.holds(calls.all()[0].Body.A, text)
				w.holds(calls.all()[0].Body.B, text)
			})
		})
	}
}

func TestUploadsAndIDs(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		inTx := b.Via(ctx, new(transaction))
		options := []bus.SendOption{bus.WithID("mine"), bus.WithDelay(72 * time.Hour), bus.WithRetention(time.Hour)}
		named := w.upload(b, noise(1, 9000), options...)
		for _, given := range [][]bus.SendOption{nil, options} {
			id, err := b.Send(inTx, "work", Pair{A: named.Blob}, given...)
			w.must(err)
			equal(w, "ID", id, "mine")
		}

		u := w.upload(b, noise(2, 9000))
		first, second := w.send(b, Pair{A: u.Blob}), w.send(b, Pair{A: u.Blob})
		equal(w, "two sends share an ID", first == second, false)
		again, err := b.Send(inTx, "work", Pair{A: u.Blob}, bus.WithID(first))
		w.must(err)
		equal(w, "the ID of a repeated send", again, first)
		serve(w, b, bus.EndpointConfig{}, func(context.Context, *bus.Message[Pair]) error { return bus.Permanent(io.EOF) })
		w.after(time.Minute)
		equal(w, "letters", len(w.letters()), 2)
	})
}

func TestARetriedHandlerRepeatsTheIDsOfItsUploads(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		var ids list[string]
		serve(w, b, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Note]) error {
			u, err := b.UploadForTopic(ctx, "made", databus.FromBytes(noise(1, 9000)))
			if err != nil {
				return err
			}
			id, err := b.Publish(b.Via(ctx, new(transaction)), "made", Pair{A: u.Blob})
			if err == nil {
				ids.add(id)
			}
			if m.Attempt == 1 {
				return io.EOF
			}
			return nil
		})
		w.send(b, Note{})
		w.after(5 * time.Minute)
		equal(w, "sends", len(ids.all()), 2)
		equal(w, "the second ID", ids.all()[1], ids.all()[0])
	})
}

func TestWithRetention(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		serve[Scan](w, b, bus.EndpointConfig{}, nil)
		w.send(b, large(1), bus.WithRetention(90*time.Minute))
		w.send(b, large(2))
		w.after(8 * time.Hour)
		w.sweep()
		keys := w.keys("blobs")
		equal(w, "only the default retention is left", len(keys) == 1 && strings.Contains(keys[0], "_336h/"), true)
		for _, bad := range []time.Duration{0, -time.Hour, databus.MaxRetention + 1} {
			_, err := b.Send(ctx, "work", large(1), bus.WithRetention(bad))
			w.failsWith(err, nil, "retention")
		}
	})
}

func TestAHandlerReadsAZipThroughAFile(t *testing.T) {
	for _, size := range []int{10, 500_000} { // in the message, and in the store
		simply(t, func(w *world) {
			var archive bytes.Buffer
			zipper := zip.NewWriter(&archive)
			entry, err := zipper.Create("page")
			w.must(err)
			_, err = entry.Write(noise(1, size))
			w.must(errors.Join(err, zipper.Close()))

			b := w.open(bus.Config{})
			var files list[*os.File]
			var pages list[[]byte]
			w.send(b, Pair{A: databus.FromBytes(archive.Bytes())})
			serve(w, b, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Pair]) error {
				file, err := m.Body.A.File(ctx)
				if err != nil {
					return err
				}
				files.add(file)
				unzipper, err := zip.NewReader(file, m.Body.A.Size())
				if err != nil {
					return err
				}
				entry, err := unzipper.Open("page")
				if err != nil {
					return err
				}
				page, err := io.ReadAll(entry)
				pages.add(page)
				return err
			})
			w.after(time.Second)
			equal(w, "the page is whole", bytes.Equal(pages.all()[0], noise(1, size)), true)
			_, err = files.all()[0].Stat()
			w.failsWith(err, os.ErrClosed, "")
		})
	}
}
