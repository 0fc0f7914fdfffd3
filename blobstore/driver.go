package blobstore

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"github.com/claimbus/claimbus/internal/fault"
)

// Kinds of failure, to match with errors.Is. A driver wraps one of them
// together with the service's own error.
var (
	// ErrNotFound means that the key certainly does not exist. A missing
	// bucket, container or root folder is ErrUnavailable instead.
	ErrNotFound = errors.New("blob not found")
	// ErrUnavailable means that the same call may work later: the store is
	// down, throttling, full or not mounted.
	ErrUnavailable = fault.ErrUnavailable
	// ErrDenied means that the credentials are wrong or lack a permission.
	ErrDenied = fault.ErrDenied
)

// Driver is the I/O of one kind of store. Every method is safe for concurrent
// use, obeys its context, and gives up on a silent server by itself.
//
// [Store] checks keys, repeats a call that fails with [ErrUnavailable], and
// resumes downloads, so a driver does none of that and turns its SDK's retries
// off. Some drivers repeat only what the Store cannot: a part of an
// upload, or a request whose data came from a stream. The Store does not repeat
// a call that has failed after those tries.
//
// Keys are slash-separated. No key is also the folder of another.
type Driver interface {
	// Put stores r under key, whole or not at all, replacing what was there.
	// It returns nil only once the data is durable. size is -1 if unknown.
	// Any error from r but io.EOF, io.ErrUnexpectedEOF included, fails the put,
	// as does a length other than size. If r is an io.ReaderAt and size is
	// known, the driver may read bytes 0 to size from it in any order. It does
	// not touch r after it returns.
	Put(ctx context.Context, key string, r io.Reader, size int64) error

	// Get reads from offset to the end; at or past the end, it reads nothing.
	// A transfer that is cut ends in an error, never in io.EOF.
	// If the reader has a method Version() string, which differs once the blob
	// is overwritten, a download does not resume across versions.
	Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error)

	// List yields the blobs and folders directly inside dir, in any order. dir
	// has no trailing slash, and is "" for the top. A missing folder is empty.
	// Unfinished puts are not shown. The caller may use the store, and delete
	// what was yielded, while it iterates.
	List(ctx context.Context, dir string) iter.Seq2[Entry, error]

	// Delete removes any number of keys, and sets errs[i] for each that fails.
	// A missing key is a success. A folder goes with its last key.
	Delete(ctx context.Context, keys []string, errs []error)

	Close() error
}

// Entry is a blob or a folder in a listing.
type Entry struct {
	Key      string // in full, with no trailing slash
	IsDir    bool
	Size     int64     // zero for a folder
	Modified time.Time // by the store's clock; zero for a folder
}

// Copier is a [Driver] that copies a blob without downloading it. It may
// return errors.ErrUnsupported to have the [Store] stream the copy.
type Copier interface {
	Copy(ctx context.Context, dst, src string) error
}

// UploadAborter is a [Driver] whose killed writers leave data behind.
type UploadAborter interface {
	// AbortUploads removes the unfinished puts that have shown no progress
	// since idleSince, and returns their number. A dry run only counts.
	AbortUploads(ctx context.Context, idleSince time.Time, dryRun bool) (int, error)
}

// Inspector is a [Driver] that can find settings which would drop or leak data.
type Inspector interface {
	Inspect(ctx context.Context) ([]Finding, error)
}

// Finding is a setting of a store or a broker that needs attention.
type Finding struct {
	Problem   string `json:"problem"`
	Fix       string `json:"fix"`
	DropsData bool   `json:"dropsData"`
}
