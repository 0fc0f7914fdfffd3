package nservicebus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/databus"
)

// A share's keys are an hour, a slash of either kind and a GUID. Azure's are a GUID.
var keyPattern = regexp.MustCompile(`^(\d{4}-\d\d-\d\d_\d\d[/\\])?[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}$`)

// appendBlob adds a blob, which is a JSON value, to out.
func (r Resolver) appendBlob(ctx context.Context, blobs *foreign.Blobs, out *bytes.Buffer, location string) error {
	if !keyPattern.MatchString(location) {
		return fmt.Errorf("%w: %.100q is not the key of a blob", databus.ErrCorrupt, location)
	}
	start, key := out.Len(), strings.ReplaceAll(location, `\`, "/")
	if err := r.read(ctx, blobs, out, key); err != nil {
		return err
	}
	value := out.Bytes()[start:]
	if len(foreign.TrimBOM(value)) < len(value) {
		copy(value, "   ") // in place of moving the rest
	}
	if !foreign.IsJSON(value) {
		return fmt.Errorf("%w: the blob %q is not JSON; it is cut, or another serializer wrote it", databus.ErrCorrupt, key)
	}
	return nil
}

func (r Resolver) read(ctx context.Context, blobs *foreign.Blobs, out *bytes.Buffer, key string) error {
	onShare := strings.Contains(key, "/")
	switch {
	case onShare && r.Share == "":
		return errors.New("its blob is on a file share, and the Resolver has no Share")
	case onShare:
		return blobs.ReadShare(ctx, out, r.Share, key)
	case r.Container == nil:
		return errors.New("its blob is in Azure, and the Resolver has no Container")
	}
	return blobs.ReadStore(ctx, out, r.Container, key)
}
