package masstransit

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/databus"
)

// An ID is a GUID in base 32. On a share, it is in the folder of the hour when it
// expires, or in "none".
var (
	shareAddress  = regexp.MustCompile(`^urn:file:((?:none|\d{4}:\d\d:\d\d:\d\d):[0-9A-Za-z]{26})$`)
	bucketAddress = regexp.MustCompile(`^urn:file:([0-9A-Za-z]{26})$`)
)

// read adds the blob at an address to out.
func (d *messageData) read(ctx context.Context, out *bytes.Buffer, address string) error {
	if match := shareAddress.FindStringSubmatch(address); match != nil {
		if d.resolver.Share == "" {
			return errors.New("its MessageData is on a file share, and the Resolver has no Share")
		}
		return d.blobs.ReadShare(ctx, out, d.resolver.Share, strings.ReplaceAll(match[1], ":", "/"))
	}
	if match := bucketAddress.FindStringSubmatch(address); match != nil {
		if d.resolver.Bucket == nil {
			return errors.New("its MessageData is in S3, and the Resolver has no Bucket")
		}
		return d.blobs.ReadStore(ctx, out, d.resolver.Bucket, match[1])
	}
	u, err := url.Parse(address)
	if err != nil {
		return errors.New("the address of its MessageData is not a URI")
	}
	if u.Scheme != "https" && u.Scheme != "http" {
		// Without the rest of a URL, which may hold a secret.
		return fmt.Errorf("%.100q is not an address in a file system, S3 or Azure Storage repository", u.Scheme+":"+u.Opaque)
	}
	return d.readContainer(ctx, out, blobName(u))
}

// blobName reads an Azure blob's URL, whose path is the container and the name.
// An emulator has the account before them.
func blobName(u *url.URL) string {
	_, name, _ := strings.Cut(strings.TrimPrefix(u.Path, "/"), "/")
	port, _ := strconv.Atoi(u.Port())
	if net.ParseIP(u.Hostname()) != nil || port == azuritePort {
		_, name, _ = strings.Cut(name, "/")
	}
	return name
}

const azuritePort = 10000

func (d *messageData) readContainer(ctx context.Context, out *bytes.Buffer, name string) error {
	if d.resolver.Container == nil {
		return errors.New("its MessageData is in Azure, and the Resolver has no Container")
	}
	if err := blobstore.CheckKey(name); err != nil {
		return fmt.Errorf("the name of its MessageData: %w", err)
	}
	if !strings.HasSuffix(strings.ToLower(name), ".gz") {
		return d.blobs.ReadStore(ctx, out, d.resolver.Container, name)
	}
	// Whole first, so that the store's faults are not taken for the blob's.
	var packed bytes.Buffer
	if err := d.blobs.ReadStore(ctx, &packed, d.resolver.Container, name); err != nil {
		return err
	}
	unpacked, err := gzip.NewReader(&packed)
	if err == nil {
		err = d.blobs.ReadAll(ctx, out, unpacked)
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, foreign.ErrTooLarge) {
		return fmt.Errorf("%w: unpacking %q: %w", databus.ErrCorrupt, name, err)
	}
	return err
}
