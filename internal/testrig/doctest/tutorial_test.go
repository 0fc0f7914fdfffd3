//go:build unix

package doctest

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/claimbus/claimbus/internal/testrig/clitest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// TestTutorial does what the tutorial tells its reader to do:
//
//   - A block after "Save this as `NAME`" is written to that file.
//   - An sh block is typed into a terminal, and must succeed. One for the second
//     terminal runs until the text says "Ctrl-C".
//   - A text block's lines must then be printed, in order. "…" stands for anything.
func TestTutorial(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds six programs")
	}
	local, remote, found := strings.Cut(files(t, ".md")[tutorial], "## 7. Move to RabbitMQ and S3")
	if !found {
		t.Fatal("the tutorial has no part for RabbitMQ and S3")
	}
	r := newReader(t)
	if !t.Run("Local", func(t *testing.T) { r.follow(t, local) }) {
		return
	}
	t.Run("Servers", func(t *testing.T) {
		r.follow(t, onTestServers(t, remote))
		r.interrupt(t)
	})
}

// onTestServers swaps the addresses of compose.yaml for those of the test's own servers.
func onTestServers(t *testing.T, page string) string {
	compose := files(t, "compose.yaml")["compose.yaml"]
	s3 := testsvc.MinIO(t)
	for written, actual := range map[string]string{
		"amqp://claimbus:claimbus@127.0.0.1:5672": testsvc.RabbitMQURL(t),
		"s3://claimbus":                    "s3://" + s3.Bucket(t),
		"http://127.0.0.1:9000":            s3.Endpoint,
		"AWS_ACCESS_KEY_ID=minioadmin":     "AWS_ACCESS_KEY_ID=" + s3.AccessKey,
		"AWS_SECRET_ACCESS_KEY=minioadmin": "AWS_SECRET_ACCESS_KEY=" + s3.SecretKey,
	} {
		if !strings.Contains(page, written) || !strings.Contains(compose, written) {
			t.Fatalf("the tutorial and compose.yaml do not both have %s", written)
		}
		page = strings.ReplaceAll(page, written, actual)
	}
	return page
}

// offline gives the go command this checkout in place of a download. Tidying
// also looks for what the dependencies' own tests import, which may not be cached.
const offline = `
go() {
	case "$*" in
	"mod init "*)
		command go "$@"
		command go mod edit -require ` + module + `@v0.0.0 -replace "` + module + `=$CHECKOUT"
		cp "$CHECKOUT/go.sum" . ;;
	"mod tidy") command go mod tidy -e ;;
	"install ` + module + `/cmd/...@latest") command go -C "$CHECKOUT" install ./cmd/... ;;
	*) command go "$@" ;;
	esac
}
`

// patience covers the worker's build on a busy machine.
const patience = 3 * time.Minute

// reader follows the tutorial in two terminals. Each sh block gets a new shell,
// so the first terminal keeps its variables and its folder in files.
type reader struct {
	home   string
	env    []string
	screen clitest.Output // of both terminals
	read   int            // how much of the screen has been matched
	worker *exec.Cmd      // what runs in the second terminal
	exited chan error     // gets its result
}

func newReader(t *testing.T) *reader {
	checkout, err := filepath.Abs(root)
	check(t, err)
	r := &reader{home: t.TempDir()}
	bin := filepath.Join(r.home, "bin")
	r.env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "AWS_") || strings.HasPrefix(v, "CLAIMBUS_")
	})
	r.env = append(r.env, "CHECKOUT="+checkout, "STATE="+r.home, "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"),
		"GOPROXY=off", "GOSUMDB=off", "GOWORK=off",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE="+os.DevNull, "AWS_SHARED_CREDENTIALS_FILE="+os.DevNull)
	check(t, os.WriteFile(filepath.Join(r.home, "variables"), nil, 0o600))
	check(t, os.WriteFile(filepath.Join(r.home, "folder"), []byte(r.home), 0o600))
	t.Cleanup(func() {
		if r.worker != nil {
			_ = syscall.Kill(-r.worker.Process.Pid, syscall.SIGKILL)
			<-r.exited
		}
		if t.Failed() || testing.Verbose() {
			t.Logf("the terminals show:\n%s", r.screen.String())
		}
	})
	return r
}

var saveAs = regexp.MustCompile("Save this as `([^`]+)`")

func (r *reader) follow(t *testing.T, page string) {
	for _, b := range blocks(page) {
		if strings.Contains(b.before, "Ctrl-C") {
			r.interrupt(t)
		}
		name := saveAs.FindStringSubmatch(b.before)
		switch {
		case name != nil:
			file := filepath.Join(r.folder(t), name[1])
			check(t, os.MkdirAll(filepath.Dir(file), 0o755))
			check(t, os.WriteFile(file, []byte(b.text), 0o644))
		case b.language == "sh" && strings.HasPrefix(b.text, "# In the second terminal"):
			r.startWorker(t, b.text)
		case b.language == "sh":
			r.run(t, b.text)
		case b.language == "text":
			for line := range strings.Lines(b.text) {
				r.await(t, strings.TrimSpace(line))
			}
		default:
			t.Fatalf("nothing says what to do with this block:\n%s", b.text)
		}
	}
}

func (r *reader) folder(t *testing.T) string {
	folder, err := os.ReadFile(filepath.Join(r.home, "folder"))
	check(t, err)
	return strings.TrimSpace(string(folder))
}

func (r *reader) shell(t *testing.T, script string) *exec.Cmd {
	cmd := exec.Command("bash", "-e", "-c", offline+script)
	cmd.Dir = r.folder(t)
	cmd.Env = r.env
	cmd.Stdout = &r.screen
	cmd.Stderr = &r.screen
	return cmd
}

func (r *reader) run(t *testing.T, commands string) {
	// Bash's -e overlooks a failure to the left of &&, so the last status is checked too.
	script := `. "$STATE/variables"` + "\n" + commands + `[ $? = 0 ]; export -p >"$STATE/variables"; pwd >"$STATE/folder"`
	if err := r.shell(t, script).Run(); err != nil {
		t.Fatalf("%v from:\n%s", err, commands)
	}
}

func (r *reader) startWorker(t *testing.T, commands string) {
	worker := r.shell(t, commands)
	worker.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(t, worker.Start())
	r.worker = worker
	r.exited = make(chan error, 1)
	go func() { r.exited <- worker.Wait() }()
}

// interrupt is Ctrl-C in the second terminal, which signals its whole process group.
func (r *reader) interrupt(t *testing.T) {
	check(t, syscall.Kill(-r.worker.Process.Pid, syscall.SIGINT))
	select {
	case <-r.exited: // "go run" fails when it is interrupted, whatever its program does
		r.worker = nil
	case <-time.After(patience):
		t.Fatal("Ctrl-C did not stop the worker")
	}
}

func (r *reader) await(t *testing.T, line string) {
	words := strings.Join(strings.Fields(regexp.QuoteMeta(line)), " +")
	pattern := regexp.MustCompile("(?m)^" + strings.ReplaceAll(words, "…", ".*") + "$")
	timeout := time.After(patience)
	for {
		if at := pattern.FindStringIndex(r.screen.String()[r.read:]); at != nil {
			r.read += at[1]
			return
		}
		if r.worker == nil {
			t.Fatalf("nothing printed %q", line)
		}
		select {
		case err := <-r.exited:
			r.worker = nil
			t.Fatalf("the worker ended with %v before anything printed %q", err, line)
		case <-timeout:
			t.Fatalf("nothing printed %q", line)
		case <-time.After(20 * time.Millisecond):
		}
	}
}
