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

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// A record is one of these lines, then JSON values, each on a line.
const (
	recordPrefix = "claimbus-ledger/"
	plainRecord  = recordPrefix + "1\n"
	sealedRecord = recordPrefix + "1 sealed\n"
	// maxRecord is far above any record but a letter with a very large message.
	maxRecord = 8 << 20
	// maxLetter is above the base64 of 512 MiB, the most that any broker takes.
	maxLetter = 700 << 20
)

var errTooLong = fmt.Errorf("%w: it is longer than such a record can be", databus.ErrCorrupt)

// write stores a record, sealed if the ledger has a cipher.
func (l *Ledger) write(ctx context.Context, key string, values ...any) error {
	record, err := encode(key, l.cipher, values)
	if err != nil {
		return err
	}
	return l.store.PutBytes(ctx, key, record)
}

// writeSmall stores a plain record, even if the store is full.
func (l *Ledger) writeSmall(ctx context.Context, key string, values ...any) error {
	record, err := encode(key, nil, values)
	if err != nil {
		return err
	}
	return l.putSmall(ctx, key, record)
}

// writePlain stores a plain record that is not worth the reserve of a full store.
func (l *Ledger) writePlain(ctx context.Context, key string, values ...any) error {
	record, err := encode(key, nil, values)
	if err != nil {
		return err
	}
	return l.store.PutBytes(ctx, key, record)
}

func encode(key string, cipher codec.Cipher, values []any) ([]byte, error) {
	var record bytes.Buffer
	var out io.Writer = &record
	finish := func() error { return nil }
	if cipher == nil {
		record.WriteString(plainRecord)
	} else {
		record.WriteString(sealedRecord)
		sealer, err := cipher.Encrypt(&record, boundTo(key))
		if err != nil {
			return nil, fmt.Errorf("encrypting %q: %w", key, err)
		}
		out = sealer
		finish = sealer.Close
	}
	// Bad UTF-8 in a description is replaced; exact bytes are stored as base64.
	enc := jsontext.NewEncoder(out, jsontext.AllowInvalidUTF8(true))
	for _, v := range values {
		if err := json.MarshalEncode(enc, v); err != nil {
			return nil, fmt.Errorf("encoding %q: %w", key, err)
		}
	}
	if err := finish(); err != nil {
		return nil, fmt.Errorf("encrypting %q: %w", key, err)
	}
	return record.Bytes(), nil
}

// read decodes the first values of a record, and downloads no more than that.
func (l *Ledger) read(ctx context.Context, key string, values ...any) error {
	return l.readUpTo(ctx, key, maxRecord, values)
}

// readLong is read for a record that may hold a message. It measures a long one
// first, so that one with no end takes no memory.
func (l *Ledger) readLong(ctx context.Context, key string, values ...any) error {
	tooLong := l.read(ctx, key, values...)
	if !errors.Is(tooLong, errTooLong) {
		return tooLong
	}
	stored, err := l.store.Get(ctx, key)
	if err != nil {
		return err
	}
	defer stored.Close()
	size, err := io.CopyN(io.Discard, stored, maxLetter)
	switch {
	case err == nil:
		return tooLong
	case !errors.Is(err, io.EOF):
		return fmt.Errorf("reading %q: %w", key, err)
	}
	return l.readUpTo(ctx, key, size+1, values)
}

func (l *Ledger) readUpTo(ctx context.Context, key string, limit int64, values []any) error {
	stored, err := l.store.Get(ctx, key)
	if err != nil {
		return err
	}
	defer stored.Close()
	limited := &io.LimitedReader{R: stored, N: limit}
	err = l.decode(bufio.NewReader(limited), key, values)
	if err == nil {
		return nil
	}
	if limited.N == 0 {
		return fmt.Errorf("reading %q: %w", key, errTooLong)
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
		in, err = l.cipher.Decrypt(record, boundTo(key))
		if err != nil {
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
		if part, ok := v.(partialValue); ok {
			return part.decodeStart(dec)
		}
		if err := json.UnmarshalDecode(dec, v); err != nil {
			return err
		}
	}
	return nil
}

// partialValue is a last value of which only the start is wanted.
type partialValue interface {
	decodeStart(dec *jsontext.Decoder) error
}
