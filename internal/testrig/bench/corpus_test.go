package bench

import (
	"bytes"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const corpusSize = 6 << 20

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

// texts is real text of three kinds that every Go installation has: source
// code, build logs, and JSON from public APIs.
var texts = sync.OnceValue(func() []string {
	root := strings.TrimSpace(string(must(exec.Command("go", "env", "GOROOT").Output())))
	var source, logs, documents bytes.Buffer
	for _, dir := range []string{"net", "go", "runtime"} {
		check(filepath.WalkDir(filepath.Join(root, "src", dir), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && strings.HasSuffix(path, ".go") && source.Len() < corpusSize {
				source.Write(must(os.ReadFile(path)))
			}
			return err
		}))
	}
	for _, system := range []string{"linux", "windows", "darwin", "freebsd", "openbsd", "netbsd"} {
		build := exec.Command("go", "build", "-n", "-a", "std", "cmd")
		build.Dir, build.Env = root, append(os.Environ(), "GOOS="+system, "CGO_ENABLED=0")
		logs.Write(must(build.CombinedOutput()))
	}
	for _, path := range must(filepath.Glob(filepath.Join(root, "src/encoding/json/internal/jsontest/testdata/*.json.zst"))) {
		r := must(zstd.NewReader(bytes.NewReader(must(os.ReadFile(path)))))
		must(io.Copy(&documents, r))
		r.Close()
	}
	var all []string
	for _, text := range []*bytes.Buffer{&source, &logs, &documents} {
		if text.Len() < 5<<20 {
			panic("this Go installation has too little text to measure with")
		}
		all = append(all, strings.ToValidUTF8(text.String(), ""))
	}
	return all
})

// text returns the nth sample of about size bytes; the kinds take turns. A
// sample longer than its corpus goes round it again.
func text(n, size int) string {
	corpus := texts()[n%len(texts())]
	if size >= len(corpus) {
		corpus = strings.Repeat(corpus, size/len(corpus)+2)
	}
	start := rand.New(rand.NewPCG(uint64(n), 0)).IntN(len(corpus) - size)
	return strings.ToValidUTF8(corpus[start:start+size], "")
}

// noise returns the nth sample of bytes that do not compress.
func noise(n, size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(data))
	return data
}
