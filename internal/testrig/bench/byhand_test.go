package bench

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/claimbus/claimbus/databus"
)

// byHand is the claim check that people write: put the raw payload, send its
// key, get it, delete it.
type byHand struct {
	*arena
	put    func(key string, payload io.ReadSeeker, size int64)
	get    func(key string, size int64) io.Reader
	delete func(key string)
}

// pointer is a Document whose payload may be in the bucket.
type pointer struct {
	Sequence int
	Sum      uint64
	Customer string
	Created  time.Time
	Text     string `json:",omitempty"`
	Key      string `json:",omitempty"`
	Size     int64  `json:",omitempty"`
	Shape
}

const fileSize = 1 << 30

func (h byHand) encode(d *Document) []byte {
	p := pointer{Sequence: d.Sequence, Sum: d.Sum, Customer: d.Customer, Created: d.Created, Shape: d.Shape}
	var payload io.ReadSeeker
	switch {
	case d.path != "":
		f := must(os.Open(d.path))
		defer f.Close()
		payload, p.Size = f, fileSize
	case d.Data != nil:
		payload, p.Size = bytes.NewReader(d.Data), int64(len(d.Data))
	case len(d.Text) > messageLimit:
		payload, p.Size = strings.NewReader(d.Text), int64(len(d.Text))
	default:
		p.Text = d.Text
	}
	if payload != nil {
		p.Key = databus.NewID()
		h.put(p.Key, payload, p.Size)
	}
	return must(json.Marshal(p))
}

func (h byHand) handle(body []byte) {
	var p pointer
	check(json.Unmarshal(body, &p))
	d := &Document{Sequence: p.Sequence, Sum: p.Sum, Text: p.Text, Shape: p.Shape}
	sum := payloadSum(d)
	if p.Key != "" {
		r := h.get(p.Key, p.Size)
		if p.Size == fileSize {
			sum = streamSum(r)
		} else {
			d.Data = make([]byte, p.Size)
			must(io.ReadFull(r, d.Data))
			must(io.Copy(io.Discard, r)) // so that the connection is used again
			sum = payloadSum(d)
		}
		if closer, ok := r.(io.Closer); ok {
			check(closer.Close())
		}
		h.doWork(d)
		h.delete(p.Key)
	}
	h.handled(d, sum)
}

func (a *arena) s3Client(options ...func(*s3.Options)) *s3.Client {
	settings := must(config.LoadDefaultConfig(ctx, config.WithRegion("us-east-1")))
	return s3.NewFromConfig(settings, append(options, func(o *s3.Options) {
		o.BaseEndpoint, o.UsePathStyle, o.DisableLogOutputChecksumValidationSkipped = aws.String(a.endpoint), true, true
	})...)
}

// withSDK uses single calls, and the SDK's parallel transfer manager for a file.
func (a *arena) withSDK(client *s3.Client, options ...func(*transfermanager.Options)) byHand {
	files := transfermanager.New(client, options...)
	return byHand{
		arena: a,
		put: func(key string, payload io.ReadSeeker, size int64) {
			if size == fileSize {
				must(files.UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: &a.bucket, Key: &key, Body: payload}))
				return
			}
			must(client.PutObject(ctx, &s3.PutObjectInput{Bucket: &a.bucket, Key: &key, Body: payload}))
		},
		get: func(key string, size int64) io.Reader {
			if size == fileSize {
				// Its streaming download is several times slower, so it gets memory for the whole file.
				must(files.DownloadObject(ctx, &transfermanager.DownloadObjectInput{Bucket: &a.bucket, Key: &key, WriterAt: wholeFile()}))
				return bytes.NewReader(wholeFile())
			}
			return must(client.GetObject(ctx, &s3.GetObjectInput{Bucket: &a.bucket, Key: &key})).Body
		},
		delete: func(key string) { must(client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &a.bucket, Key: &key})) },
	}
}

type memoryFile []byte

func (f memoryFile) WriteAt(p []byte, offset int64) (int, error) { return copy(f[offset:], p), nil }

var wholeFile = sync.OnceValue(func() memoryFile { return bytes.Repeat([]byte{1}, fileSize) })
