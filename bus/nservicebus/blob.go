package nservicebus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/jsonopt"
)

// A share's keys are an hour, a slash of either kind and a GUID. Azure's are a GUID.
var keyPattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\d_\d\d[/\\])?[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// appendBlob adds a blob, which is a JSON value, if out stays under maxSize.
func (r Resolver) appendBlob(ctx context.Context, out *bytes.Buffer, location string, maxSize int64) (err error) {
	start, key := out.Len(), strings.ReplaceAll(location, `\`, "/")
	switch room := maxSize - int64(start); {
	case !keyPattern.MatchString(location):
		return fmt.Errorf("%w: %.100q is not the key of a blob", databus.ErrCorrupt, location)
	case strings.Contains(key, "/"):
		err = r.readShare(out, key, room)
	default:
		err = r.readContainer(ctx, out, key, room)
	}
	if err != nil {
		return err
	}
	value := out.Bytes()[start:]
	if bytes.HasPrefix(value, byteOrderMark) {
		copy(value, "   ")
	}
	if !jsontext.Value(value).IsValid(jsonopt.Options) {
		return fmt.Errorf("%w: the blob %q is not JSON; it is cut, or another serializer wrote it", databus.ErrCorrupt, key)
	}
	return nil
}

func (r Resolver) readContainer(ctx context.Context, out *bytes.Buffer, key string, room int64) error {
	if r.Container == nil {
		return errors.New("its blob is in Azure, and the Resolver has no Container")
	}
	blob, err := r.Container.Get(ctx, key)
	if err != nil {
		return err
	}
	defer blob.Close()
	n, err := out.ReadFrom(io.LimitReader(blob, room))
	if n >= room {
		return errTooLarge
	}
	return err
}

// readShare uses no file store, which would need its own marker on the share.
func (r Resolver) readShare(out *bytes.Buffer, key string, room int64) error {
	if r.Share == "" {
		return errors.New("its blob is on a file share, and the Resolver has no Share")
	}
	root, err := os.OpenRoot(r.Share)
	if err != nil {
		return fmt.Errorf("the share is %w: %w", blobstore.ErrUnavailable, err)
	}
	defer root.Close()
	info, err := root.Lstat(key)
	switch {
	case err != nil:
		return shareError(err)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%q on the share is not a file", key)
	case info.Size() >= room:
		return errTooLarge
	}
	f, err := root.Open(key)
	if err != nil {
		return shareError(err)
	}
	defer f.Close()
	out.Grow(int(info.Size()) + bytes.MinRead)
	if _, err := io.CopyN(out, f, info.Size()); err != nil {
		return shareError(err)
	}
	return nil
}

func shareError(err error) error {
	kind := blobstore.ErrUnavailable
	if errors.Is(err, fs.ErrNotExist) {
		kind = blobstore.ErrNotFound
	} else if errors.Is(err, fs.ErrPermission) {
		kind = blobstore.ErrDenied
	}
	return fmt.Errorf("reading the share: %w: %w", kind, err)
}
