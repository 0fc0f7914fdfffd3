package databus

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus/internal/memory"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/pooled"
	"github.com/claimbus/claimbus/internal/retry"
)

// smallBlob is the largest blob that is encoded in memory before its upload, and
// that gains nothing from several cores.
const smallBlob = 8 << 20

// uploader writes one message's blobs.
type uploader struct {
	store      *blobstore.Store
	compressor *codec.Compressor
	cipher     codec.Cipher // nil for plaintext
	folder     Folder
	id         string
	memory     *memory.Account
	slot       *slot                                                    // set for an early upload
	put        func(ctx context.Context, key string, data []byte) error // Target.Put, or nil
	// uncompressed is set while it stores a Blob that a browser is to download.
	uncompressed bool
}

// upload stores a piece, and completes its claim. A stream that turns out to be
// tiny stays in the message instead.
func (u uploader) upload(ctx context.Context, p *piece) error {
	if p.InMemory() {
		return u.putBytes(ctx, &p.claim, p.Data)
	}
	if p.inPlace {
		return u.claimUpload(ctx, &p.claim, p.Blob.uploaded())
	}
	held := streamMemory(u.compressor, u.cipher)
	if err := u.memory.Take(ctx, held); err != nil {
		return err
	}
	defer u.memory.Release(held)

	u.uncompressed = p.Blob.downloadable && u.cipher == nil
	err := u.putBlob(ctx, p)
	if p.Blob.uploaded() != nil && errors.Is(err, blobstore.ErrNotFound) {
		return errUploadDeleted
	}
	if err == nil && !p.InMemory() {
		p.becomes(Blob{source: &storedSource{store: u.store, cipher: u.cipher, claim: p.claim, key: u.key(&p.claim), slot: u.slot}})
	}
	return err
}

func (u uploader) putBlob(ctx context.Context, p *piece) error {
	if p.head != nil {
		return u.putUnsized(ctx, p)
	}
	switch source := p.Blob.current().(type) {
	case *bytesSource:
		return u.putBytes(ctx, &p.claim, source.data)
	case *storedSource:
		return u.putCopy(ctx, &p.claim, source)
	case *objectSource:
		if done, err := u.importObject(ctx, &p.claim, source); done || err != nil {
			return err
		}
	case fileSource:
		if source.size() >= 0 {
			return u.putFile(ctx, &p.claim, string(source), nil)
		}
	case *watchedSource:
		if source.size() >= 0 {
			return u.putFile(ctx, &p.claim, string(source.fileSource), source.progress)
		}
	}
	return u.putUnsized(ctx, p)
}

// putUnsized stores a stream whose length shows only at its end.
func (u uploader) putUnsized(ctx context.Context, p *piece) error {
	if err := p.readHead(ctx, u.memory); err != nil || p.InMemory() {
		return err
	}
	start := p.head.start
	p.head.start = nil
	defer u.memory.Release(int64(cap(start)))
	u.name(&p.claim, bytes.NewReader(start), int64(len(start)))
	return u.putStream(ctx, &p.claim, io.MultiReader(bytes.NewReader(start), p.head.rest), false)
}

func (u uploader) key(c *Claim) string { return c.key(u.folder, u.id) }

// name picks the blob's part and compression. A known digest makes a repeated
// put idempotent, but with encryption on it would give the content away.
func (u uploader) name(c *Claim, sample io.ReaderAt, size int64) {
	c.Part = c.Digest
	if c.Digest == "" || u.cipher != nil {
		var random [layout.DigestLength / 2]byte
		rand.Read(random[:])
		c.Part = hex.EncodeToString(random[:])
	}
	if sample != nil && !u.uncompressed && sampleRatio(u.compressor, sample, size) < worthwhileRatio {
		c.Encoding = u.compressor.Name()
	}
}

func (u uploader) verbatim(c *Claim) bool { return c.Encoding == "" && u.cipher == nil }

func (u uploader) putBytes(ctx context.Context, c *Claim, data []byte) error {
	c.Size = int64(len(data))
	c.Digest = Digest(data)
	u.name(c, bytes.NewReader(data), c.Size)
	if u.verbatim(c) {
		return u.putEncoded(ctx, c, data)
	}
	held := streamMemory(codec.CompressorNamed(c.Encoding), u.cipher)
	if err := u.memory.Take(ctx, held); err != nil {
		return err
	}
	defer u.memory.Release(held)
	if len(data) > smallBlob {
		return u.putSeekable(ctx, c, bytes.NewReader(data))
	}
	// Compression may add a little to data that only its sample made look promising.
	space, giveBack, err := u.memory.Borrow(ctx, c.Size+2*sealOverhead(c.Size))
	if err != nil {
		return err
	}
	defer giveBack()
	encoded := bytes.NewBuffer(space)
	err = u.encode(*c, encoded, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	return u.putEncoded(ctx, c, encoded.Bytes())
}

func (u uploader) putEncoded(ctx context.Context, c *Claim, encoded []byte) error {
	if u.put != nil {
		return u.put(ctx, u.key(c), encoded)
	}
	return u.store.PutImmutable(ctx, u.key(c), encoded)
}

func (u uploader) putFile(ctx context.Context, c *Claim, path string, progress func(int64)) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	before, err := f.Stat()
	if err != nil {
		return err
	}
	c.Size = before.Size()
	if u.put != nil && progress == nil && c.Size <= smallBlob {
		err = u.putFileFromMemory(ctx, c, f)
	} else {
		err = u.putFileFromDisk(ctx, c, f, progress)
	}
	after, statErr := f.Stat()
	if statErr == nil && (after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime())) {
		return fmt.Errorf("%q changed while it was being sent", path)
	}
	return errors.Join(err, statErr)
}

// putFileFromMemory reads the file now, so that it can be stored later.
func (u uploader) putFileFromMemory(ctx context.Context, c *Claim, f *os.File) error {
	space, giveBack, err := u.memory.Borrow(ctx, c.Size)
	if err != nil {
		return err
	}
	defer giveBack()
	data := space[:c.Size]
	if _, err := f.ReadAt(data, 0); err != nil {
		return fmt.Errorf("reading its source: %w", err)
	}
	return u.putBytes(ctx, c, data)
}

func (u uploader) putFileFromDisk(ctx context.Context, c *Claim, f *os.File, progress func(int64)) error {
	u.name(c, f, c.Size)
	uploaded := watch(f, progress)
	if u.verbatim(c) {
		return u.putVerbatimFile(ctx, c, f, uploaded)
	}
	return u.putSeekable(ctx, c, uploaded)
}

// putVerbatimFile hands the file to the driver, which may upload its parts in
// parallel with no buffers, and hashes it meanwhile. uploaded is f as the driver
// is to read it.
func (u uploader) putVerbatimFile(ctx context.Context, c *Claim, f *os.File, uploaded seekable) error {
	key, size := u.key(c), c.Size
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return u.store.Put(ctx, key, uploaded, size) })
	group.Go(func() error {
		hash := xxh3.New()
		_, err := pooled.Copy(hash, contextReader{ctx, io.NewSectionReader(f, 0, size)})
		c.Digest = layout.HexDigest(hash.Sum128())
		return err
	})
	return group.Wait()
}

// putSeekable encodes while it uploads. The Store cannot rewind that, so the
// retry is here.
func (u uploader) putSeekable(ctx context.Context, c *Claim, data io.ReaderAt) error {
	return retry.Do(ctx, func() (again bool, err error) {
		return true, u.putStream(ctx, c, io.NewSectionReader(data, 0, c.Size), true)
	})
}

// putCopy gives a received blob a lifetime of its own.
func (u uploader) putCopy(ctx context.Context, c *Claim, from *storedSource) error {
	c.Size = from.claim.Size
	c.Digest = from.claim.Digest
	c.Encoding = from.claim.Encoding
	if u.uncompressed {
		c.Encoding = ""
	}
	u.name(c, nil, 0)
	if from.store == u.store && c.Encoding == from.claim.Encoding && from.cipher == nil && u.cipher == nil {
		if u.key(c) == from.key {
			return nil
		}
		return from.noted(u.store.Copy(ctx, u.key(c), from.key))
	}
	if err := u.memory.Take(ctx, from.memory()); err != nil {
		return err
	}
	defer u.memory.Release(from.memory())
	r, err := from.open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	return u.putStream(ctx, c, r, true)
}

// putStream reads, encodes and uploads at the same time, and sets the claim's
// size and digest. It waits for the last read of r only if that cannot hang.
func (u uploader) putStream(ctx context.Context, c *Claim, r io.Reader, prompt bool) error {
	claim := *c
	pr, pw := io.Pipe()
	defer context.AfterFunc(ctx, func() { pw.CloseWithError(ctx.Err()) })()
	failed := make(chan error, 1) // has the source's error before the driver sees it
	done := make(chan struct{})
	go func() {
		defer close(done)
		hash := xxh3.New()
		err := u.encode(claim, pw, func(w io.Writer) (err error) {
			claim.Size, err = pooled.Copy(w, contextReader{ctx, io.TeeReader(r, hash)})
			return err
		})
		claim.Digest = layout.HexDigest(hash.Sum128())
		if err != nil {
			err = fmt.Errorf("reading its source: %w", err)
			failed <- err
		}
		pw.CloseWithError(err)
	}()

	err := u.store.Put(ctx, u.key(c), pr, -1)
	select {
	case err = <-failed:
		if ctx.Err() != nil { // which closed the pipe, so the source is not to blame
			err = ctx.Err()
		}
	default:
	}
	_ = pr.Close()
	if err == nil || prompt {
		<-done
	}
	if err == nil {
		*c = claim
	}
	return err
}

// encode passes what write writes through compression, then encryption.
func (u uploader) encode(c Claim, out io.Writer, write func(io.Writer) error) error {
	var stages []io.Closer
	if u.cipher != nil {
		sealer, err := u.cipher.Encrypt(out, []byte(u.key(&c)))
		if err != nil {
			return err
		}
		out = sealer
		stages = append(stages, sealer)
	}
	if c.Encoding != "" {
		newWriter := codec.CompressorNamed(c.Encoding).NewWriter
		if c.Size == 0 || c.Size > smallBlob { // unknown, or large
			newWriter = codec.CompressorNamed(c.Encoding).NewParallelWriter
		}
		compressor := newWriter(out)
		defer compressor.Close() // ends its goroutine after a failure
		out = compressor
		stages = append(stages, compressor)
	}
	err := write(out)
	for i := len(stages) - 1; i >= 0 && err == nil; i-- {
		err = stages[i].Close()
	}
	return err
}
