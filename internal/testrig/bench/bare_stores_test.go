package bench

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/jlaffaye/ftp"
	"github.com/pkg/sftp"
	"github.com/zeebo/xxh3"
	"golang.org/x/crypto/ssh"

	"github.com/claimbus/claimbus/blobstore"
)

// storeClient is a store, through a driver or a bare client. A put is durable,
// and whole or absent.
type storeClient struct {
	put    func(key string, data []byte)
	get    func(key string, into io.Writer)
	remove func(key string)
}

// storeLoad is blobs of one size, from some goroutines.
type storeLoad struct {
	name             string
	size, goroutines int
	most             int // in a turn
}

const largeBlob = 32 << 20

var (
	largeLoad   = storeLoad{"32 MiB", largeBlob, 1, 16}
	distantLoad = storeLoad{"32 MiB, cloud link, bare in blocks too", largeBlob, 1, 16}
	storeLoads  = []storeLoad{{"64 KiB ×8", 64 << 10, 8, 2000}, largeLoad}
	// Each FTP transfer takes up a port for a minute, and more would use them all.
	ftpLoads = []storeLoad{{"64 KiB ×8", 64 << 10, 8, 100}, largeLoad}
)

var bareStores = []struct {
	name  string
	open  func(*testing.B, *fleet) storeClient
	loads []storeLoad
}{
	{"file", bareFiles, storeLoads},
	{"S3", bareS3, storeLoads},
	{"AzureBlobs", bareAzureBlobs, storeLoads},
	{"AzureBlobs", bareAzureBlocks, []storeLoad{{"32 MiB, bare in blocks too", largeBlob, 1, 16}}},
	{"AzureBlobs", bareAzureBlocks, []storeLoad{distantLoad}},
	{"PostgreSQL", barePostgresStore, storeLoads},
	{"SQLite", bareSQLiteStore, storeLoads},
	{"FTP", bareFTP, ftpLoads},
	{"SFTP", bareSFTP, storeLoads},
}

// trial puts count blobs, and then gets them.
func (s storeClient) trial(data []byte, goroutines int) trial {
	const rereads = 3 // one pass would be too short to time
	sum := xxh3.Hash(data)
	return func(count int) []cost {
		name := freshName()
		each := func(times int, work func(key string)) cost {
			all := costOf(func() { spread(goroutines, times*count, func(n int) { work(fmt.Sprint(name, "-", n%count)) }) })
			return cost{all.wall / time.Duration(times), all.cpu / time.Duration(times)}
		}
		defer each(1, s.remove)
		return []cost{
			each(1, func(key string) { s.put(key, data) }),
			each(rereads, func(key string) {
				hash := xxh3.New()
				if s.get(key, hash); hash.Sum64() != sum {
					panic("a blob was changed")
				}
			}),
		}
	}
}

var copyBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// drainInto copies through a reused buffer, as the drivers do.
func drainInto(w io.Writer, r io.ReadCloser) {
	buffer := copyBuffers.Get().(*[128 << 10]byte)
	defer copyBuffers.Put(buffer)
	var source io.Reader = r
	if _, local := r.(*os.File); local { // whose WriteTo would make a buffer of its own
		source = struct{ io.Reader }{r}
	}
	must(io.CopyBuffer(w, source, buffer[:]))
	check(r.Close())
}

func driverStore(s *blobstore.Store) storeClient {
	return storeClient{
		put:    func(key string, data []byte) { check(s.PutBytes(ctx, key, data)) },
		get:    func(key string, into io.Writer) { drainInto(into, must(s.Get(ctx, key))) },
		remove: func(key string) { check(s.Delete(ctx, key)) },
	}
}

func bareFiles(b *testing.B, _ *fleet) storeClient {
	dir := b.TempDir()
	return storeClient{
		put: func(key string, data []byte) {
			f := must(os.Create(filepath.Join(dir, key+".part")))
			must(f.Write(data))
			check(errors.Join(f.Sync(), f.Close(), os.Rename(f.Name(), filepath.Join(dir, key))))
			folder := must(os.Open(dir))
			check(errors.Join(folder.Sync(), folder.Close()))
		},
		get:    func(key string, into io.Writer) { drainInto(into, must(os.Open(filepath.Join(dir, key)))) },
		remove: func(key string) { check(os.Remove(filepath.Join(dir, key))) },
	}
}

// inFolder names an object as the driver's URL has it named.
func inFolder(key string) *string { return new("store/" + key) }

// bareS3 neither signs nor sums a payload. It uses single calls, since parts
// gain nothing on loopback.
func bareS3(b *testing.B, f *fleet) storeClient {
	server := f.minIO()
	bucket, client := server.Bucket(b), s3.New(s3.Options{
		Region: "us-east-1", BaseEndpoint: &server.Endpoint, UsePathStyle: true, HTTPClient: pooledHTTP(b), ContinueHeaderThresholdBytes: -1,
		Credentials:                credentials.NewStaticCredentialsProvider(server.AccessKey, server.SecretKey, ""),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenRequired,
	}, s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware))
	return storeClient{
		put: func(key string, data []byte) {
			must(client.PutObject(ctx, &s3.PutObjectInput{Bucket: &bucket, Key: inFolder(key), Body: bytes.NewReader(data)}))
		},
		get: func(key string, into io.Writer) {
			drainInto(into, must(client.GetObject(ctx, &s3.GetObjectInput{Bucket: &bucket, Key: inFolder(key)})).Body)
		},
		remove: func(key string) {
			must(client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &bucket, Key: inFolder(key)}))
		},
	}
}

func azureContainer(b *testing.B, f *fleet) (string, *azblob.Client) {
	options := &azblob.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: pooledHTTP(b)}}
	return f.azurite().Container(b), must(azblob.NewClientFromConnectionString(f.azurite().ConnectionString, options))
}

// bareAzureBlobs uses single calls, which are the fastest on Azurite.
func bareAzureBlobs(b *testing.B, f *fleet) storeClient {
	container, client := azureContainer(b, f)
	return storeClient{
		put: func(key string, data []byte) { must(client.UploadBuffer(ctx, container, key, data, nil)) },
		get: func(key string, into io.Writer) {
			drainInto(into, must(client.DownloadStream(ctx, container, key, nil)).Body)
		},
		remove: func(key string) { must(client.DeleteBlob(ctx, container, key, nil)) },
	}
}

// bareAzureBlocks transfers in parallel, as the driver does for the sake of real
// networks. It is for one goroutine.
func bareAzureBlocks(b *testing.B, f *fleet) storeClient {
	container, client := azureContainer(b, f)
	buffer := make([]byte, largeBlob)
	return storeClient{
		put: func(key string, data []byte) {
			must(client.UploadStream(ctx, container, key, bytes.NewReader(data), &azblob.UploadStreamOptions{BlockSize: 4 << 20, Concurrency: 16}))
		},
		get: func(key string, into io.Writer) {
			must(into.Write(buffer[:must(client.DownloadBuffer(ctx, container, key, buffer, &azblob.DownloadBufferOptions{Concurrency: 16}))]))
		},
		remove: func(key string) { must(client.DeleteBlob(ctx, container, key, nil)) },
	}
}

func barePostgresStore(b *testing.B, f *fleet) storeClient {
	db := must(sql.Open("pgx", f.postgres().URL(b)))
	db.SetMaxIdleConns(8)
	b.Cleanup(func() { check(db.Close()) })
	must(db.Exec(`CREATE TABLE chunks (key text COLLATE "C", n int, data bytea, PRIMARY KEY (key, n)); ALTER TABLE chunks ALTER data SET STORAGE EXTERNAL`))
	return chunkTable(db)
}

func bareSQLiteStore(b *testing.B, _ *fleet) storeClient {
	db := durableSQLite(b)
	must(db.Exec("CREATE TABLE chunks (key TEXT, n INTEGER, data BLOB, PRIMARY KEY (key, n))"))
	// Writers that queue here do not sleep on the file's lock.
	s, turn := chunkTable(db), new(sync.Mutex)
	return storeClient{
		put:    func(key string, data []byte) { turn.Lock(); s.put(key, data); turn.Unlock() },
		get:    s.get,
		remove: func(key string) { turn.Lock(); s.remove(key); turn.Unlock() },
	}
}

// chunkTable writes a blob as rows of a mebibyte, in one transaction.
func chunkTable(db *sql.DB) storeClient {
	const chunk = 1 << 20
	insert := must(db.Prepare("INSERT INTO chunks VALUES ($1, $2, $3)"))
	read := must(db.Prepare("SELECT data FROM chunks WHERE key = $1 ORDER BY n"))
	return storeClient{
		put: func(key string, data []byte) {
			if len(data) <= chunk {
				must(insert.Exec(key, 0, data))
				return
			}
			tx := must(db.Begin())
			for n, part := range slices.Collect(slices.Chunk(data, chunk)) {
				must(tx.Stmt(insert).Exec(key, n, part))
			}
			check(tx.Commit())
		},
		get: func(key string, into io.Writer) {
			rows := must(read.Query(key))
			for rows.Next() {
				var part sql.RawBytes
				check(rows.Scan(&part))
				must(into.Write(part))
			}
			check(rows.Err())
		},
		remove: func(key string) { must(db.Exec("DELETE FROM chunks WHERE key = $1", key)) },
	}
}

// sessions logs in once for each goroutine, and returns a way to borrow a login.
func sessions[T any](login func() T) func(use func(T)) {
	idle := make(chan T, 8)
	for range cap(idle) {
		idle <- login()
	}
	return func(use func(T)) {
		session := <-idle
		use(session)
		idle <- session
	}
}

func sameSize(stored int64, data []byte) {
	if stored != int64(len(data)) {
		panic("an upload was cut")
	}
}

func bareFTP(b *testing.B, f *fleet) storeClient {
	server := f.ftp()
	dir := filepath.Base(server.Folder(b))
	with := sessions(func() *ftp.ServerConn {
		c := must(ftp.Dial(server.Address))
		b.Cleanup(func() { _ = c.Quit() })
		check(errors.Join(c.Login(server.User, server.Password), c.ChangeDir(dir)))
		return c
	})
	return storeClient{
		put: func(key string, data []byte) {
			with(func(c *ftp.ServerConn) {
				check(c.Stor(key+".part", bytes.NewReader(data)))
				sameSize(must(c.FileSize(key+".part")), data)
				check(c.Rename(key+".part", key))
			})
		},
		get: func(key string, into io.Writer) {
			with(func(c *ftp.ServerConn) {
				must(c.FileSize(key)) // the only way to notice a download that was cut
				drainInto(into, must(c.Retr(key)))
			})
		},
		remove: func(key string) { with(func(c *ftp.ServerConn) { check(c.Delete(key)) }) },
	}
}

func bareSFTP(b *testing.B, f *fleet) storeClient {
	server := f.sftp()
	dir, key := server.Folder(b), must(ssh.ParsePrivateKey(must(os.ReadFile(server.KeyFile))))
	with := sessions(func() *sftp.Client {
		conn := must(ssh.Dial("tcp", server.Address, &ssh.ClientConfig{
			User: server.User, Auth: []ssh.AuthMethod{ssh.PublicKeys(key)},
			HostKeyCallback: ssh.FixedHostKey(hostKey(server)), HostKeyAlgorithms: []string{hostKey(server).Type()},
		}))
		b.Cleanup(func() { _ = conn.Close() })
		return must(sftp.NewClient(conn, sftp.UseConcurrentWrites(true), sftp.MaxPacketUnchecked(128<<10), sftp.MaxConcurrentRequestsPerFile(24)))
	})
	return storeClient{
		put: func(key string, data []byte) {
			with(func(c *sftp.Client) {
				file := must(c.Create(path.Join(dir, key+".part")))
				must(file.Write(data))
				check(errors.Join(file.Sync(), file.Close()))
				sameSize(must(c.Stat(file.Name())).Size(), data)
				check(c.PosixRename(file.Name(), path.Join(dir, key)))
				folder := must(c.Open(dir))
				check(errors.Join(folder.Sync(), folder.Close()))
			})
		},
		get: func(key string, into io.Writer) {
			with(func(c *sftp.Client) { drainInto(into, must(c.Open(path.Join(dir, key)))) })
		},
		remove: func(key string) { with(func(c *sftp.Client) { check(c.Remove(path.Join(dir, key))) }) },
	}
}
