// Package ledger keeps, in the blob store, the records that say which blobs are
// still needed and which messages have failed: marks, holds, dead letters and
// counters. It alone knows their keys and formats. No write needs
// compare-and-swap, so any store will do.
package ledger

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// Ledger reads and writes the records of one store. It is safe for concurrent use.
type Ledger struct {
	store  *blobstore.Store
	cipher codec.Cipher

	mu      sync.Mutex
	held    map[hold]bool
	kept    map[databus.Folder]*keeper
	ensured map[string]time.Time // when each mark was last seen to exist
}

// New returns the ledger in store. A cipher, if not nil, encrypts dead letters
// and counters, whose error texts may quote a payload.
func New(store *blobstore.Store, cipher codec.Cipher) *Ledger {
	return &Ledger{
		store: store, cipher: cipher,
		held: map[hold]bool{}, kept: map[databus.Folder]*keeper{}, ensured: map[string]time.Time{},
	}
}

// A record is one of these lines, then JSON values, each on a line.
const (
	recordPrefix = "claimbus-ledger/"
	plainRecord  = recordPrefix + "1\n"
	sealedRecord = recordPrefix + "1 sealed\n"
	// maxRecord is above the base64 of the largest message that any broker takes.
	maxRecord = 1 << 30
)

func (l *Ledger) write(ctx context.Context, key string, cipher codec.Cipher, values ...any) error {
	var record bytes.Buffer
	var out io.Writer = &record
	finish := func() error { return nil }
	if cipher == nil {
		record.WriteString(plainRecord)
	} else {
		record.WriteString(sealedRecord)
		sealer, err := cipher.Encrypt(&record, boundTo(key))
		if err != nil {
			return fmt.Errorf("encrypting %q: %w", key, err)
		}
		out, finish = sealer, sealer.Close
	}
	// Bad UTF-8 in a description is replaced; exact bytes are stored as base64.
	enc := jsontext.NewEncoder(out, jsontext.AllowInvalidUTF8(true))
	for _, v := range values {
		if err := json.MarshalEncode(enc, v); err != nil {
			return fmt.Errorf("encoding %q: %w", key, err)
		}
	}
	if err := finish(); err != nil {
		return fmt.Errorf("encrypting %q: %w", key, err)
	}
	return l.store.PutBytes(ctx, key, record.Bytes())
}

// read decodes the first values of a record, and downloads no more than that.
func (l *Ledger) read(ctx context.Context, key string, values ...any) error {
	stored, err := l.store.Get(ctx, key)
	if err != nil {
		return err
	}
	defer stored.Close()
	err = l.decode(bufio.NewReader(io.LimitReader(stored, maxRecord)), key, values)
	if err == nil {
		return nil
	}
	for _, kind := range []error{
		blobstore.ErrUnavailable, blobstore.ErrDenied, blobstore.ErrNotFound,
		databus.ErrNewerFormat, codec.ErrUnknownKey, ctx.Err(),
	} {
		if errors.Is(err, kind) {
			return fmt.Errorf("reading %q: %w", key, err)
		}
	}
	return fmt.Errorf("reading %q: %w: %s", key, databus.ErrCorrupt, err.Error())
}

func (l *Ledger) decode(record *bufio.Reader, key string, values []any) error {
	first, err := record.ReadSlice('\n')
	if err != nil {
		return err
	}
	var in io.Reader = record
	switch line := string(first); line {
	case plainRecord:
	case sealedRecord:
		if l.cipher == nil {
			return codec.ErrUnknownKey
		}
		if in, err = l.cipher.Decrypt(record, boundTo(key)); err != nil {
			return err
		}
	default:
		version, _, _ := strings.Cut(strings.TrimSpace(strings.TrimPrefix(line, recordPrefix)), " ")
		if n, _ := strconv.Atoi(version); n > 1 && strings.HasPrefix(line, recordPrefix) {
			return databus.ErrNewerFormat
		}
		return errors.New("it is not a ledger record")
	}
	dec := jsontext.NewDecoder(in)
	for _, v := range values {
		if err := json.UnmarshalDecode(dec, v); err != nil {
			return err
		}
	}
	return nil
}
