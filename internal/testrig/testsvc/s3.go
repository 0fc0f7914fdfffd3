package testsvc

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// S3 is a server that speaks the S3 API.
type S3 struct {
	Endpoint  string // http://host:port
	AccessKey string
	SecretKey string
	restartable
}

// MinIO starts a MinIO server, or uses the one that CLAIMBUS_TEST_MINIO names
// as http://ACCESS:SECRET@host:port.
func MinIO(t testing.TB) *S3 {
	t.Helper()
	if s := namedS3(t, "CLAIMBUS_TEST_MINIO"); s != nil {
		return s
	}
	return MinIOIn(t, t.TempDir())
}

// MinIOIn starts a MinIO server whose buckets are the folders in dir/data.
func MinIOIn(t testing.TB, dir string) *S3 {
	t.Helper()
	bin := Conda(t, "minio-2025.01.20", "minio-server=2025.01.20")
	address := Address(Port(t))
	s := localS3(address)
	s.run(func() *Process {
		cmd := exec.Command(filepath.Join(bin, "minio"), "server", filepath.Join(dir, "data"),
			"--address", address, "--certs-dir", filepath.Join(dir, "certs"))
		cmd.Env = append(os.Environ(), "MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off",
			"MINIO_ROOT_USER="+s.AccessKey, "MINIO_ROOT_PASSWORD="+s.SecretKey,
			"MINIO_KMS_SECRET_KEY=test-key:"+strings.Repeat("A", 43)+"=") // for server-side encryption
		return Start(t, cmd).Await(func(ctx context.Context) error { return s.call(ctx, http.MethodGet, "/") })
	})
	return s
}

// SeaweedFS starts a SeaweedFS server, or uses the one that
// CLAIMBUS_TEST_SEAWEEDFS names as http://ACCESS:SECRET@host:port.
func SeaweedFS(t testing.TB) *S3 {
	t.Helper()
	if s := namedS3(t, "CLAIMBUS_TEST_SEAWEEDFS"); s != nil {
		return s
	}
	bin, dir, port := Conda(t, "seaweedfs-4.18", "seaweedfs=4.18"), t.TempDir(), Port(t)
	s := localS3(Address(port))
	identities := filepath.Join(dir, "s3.json")
	must(t, os.WriteFile(identities, fmt.Appendf(nil,
		`{"identities":[{"name":"test","credentials":[{"accessKey":%q,"secretKey":%q}],"actions":["Admin","Read","Write","List"]}]}`,
		s.AccessKey, s.SecretKey), 0o600))
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-filer", "-s3",
		fmt.Sprint("-s3.port=", port), "-s3.port.iceberg=0", "-s3.config=" + identities,
		"-volume.max=2000", "-master.volumeSizeLimitMB=1024", "-volume.preStopSeconds=0",
	}
	for _, flag := range []string{"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc"} {
		args = append(args, fmt.Sprintf("-%s=%d", flag, Port(t)))
	}
	s.run(func() *Process {
		cmd := exec.Command(filepath.Join(bin, "weed"), args...)
		cmd.Dir = dir
		return Start(t, cmd).Await(func(ctx context.Context) error { return s.call(ctx, http.MethodGet, "/") })
	})
	return s
}

// localS3 gives every server the same keys, so one environment serves them all.
func localS3(address string) *S3 {
	return &S3{Endpoint: "http://" + address, AccessKey: "claimbus-test", SecretKey: "claimbus-test-secret"}
}

func namedS3(t testing.TB, variable string) *S3 {
	t.Helper()
	if os.Getenv(variable) == "" {
		return nil
	}
	u, err := url.Parse(os.Getenv(variable))
	if err != nil || u.User == nil {
		t.Fatalf("%s must look like http://ACCESS:SECRET@host:port", variable)
	}
	secret, _ := u.User.Password()
	return &S3{Endpoint: u.Scheme + "://" + u.Host, AccessKey: u.User.Username(), SecretKey: secret}
}

// Env is the environment in which an AWS SDK uses the server's keys and looks
// for no others. Append it to a child process's.
func (s *S3) Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + s.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.SecretKey, "AWS_SESSION_TOKEN=",
		"AWS_REGION=" + s3Region, "AWS_PROFILE=", "AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// Setenv applies Env to this process until t ends. Call it from a test that is
// not parallel; its subtests may be.
func (s *S3) Setenv(t testing.TB) { setenv(t, s.Env()) }

func setenv(t testing.TB, env []string) {
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv(name, value)
	}
}

// Bucket creates an empty bucket and returns its name.
func (s *S3) Bucket(t testing.TB) string {
	t.Helper()
	name := freshName()
	must(t, s.call(t.Context(), http.MethodPut, "/"+name))
	return name
}

// StoreURL creates an empty bucket and returns the URL of a store in it.
func (s *S3) StoreURL(t testing.TB) string {
	t.Helper()
	return fmt.Sprintf("s3://%s/store?region=%s&endpoint=%s", s.Bucket(t), s3Region, s.Endpoint)
}

// call sends a signed request with no body.
func (s *S3) call(ctx context.Context, method, path string) error {
	request, err := http.NewRequestWithContext(ctx, method, s.Endpoint+path, nil)
	if err != nil {
		return err
	}
	s.sign(request)
	return expectSuccess(request)
}

func expectSuccess(request *http.Request) error {
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode >= 300 {
		return fmt.Errorf("%s %s: %s: %s", request.Method, request.URL.Path, response.Status, body)
	}
	return nil
}

// restartable is a server that comes back on the same port with the same data.
type restartable struct {
	start   func() *Process // nil for a server named in the environment
	process *Process
}

func (r *restartable) run(start func() *Process) {
	r.start = start
	r.process = start()
}

// Killable reports whether the tests started this server. One that is named in
// the environment is not theirs to Kill or Restart.
func (r *restartable) Killable() bool { return r.start != nil }

// Kill ends the server as kill -9 does.
func (r *restartable) Kill() { r.process.Kill() }

// Restart kills the server if it runs, starts it again, and waits for it.
func (r *restartable) Restart() {
	r.Kill()
	r.process = r.start()
}
