package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// releasedCommit wrote version 1 of every format.
const releasedCommit = "6045fcf"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// releasedTree returns a folder with the release's files. Its path stays the
// same between runs, so that Go's build cache holds what is compiled there.
func releasedTree(t *testing.T) string {
	return testsvc.Install(t, "claimbus-"+releasedCommit, "run the tests in a clone with its whole history", func(dir string) *exec.Cmd {
		const unpack = `mkdir "$1" && git -C "$(git rev-parse --show-toplevel)" archive -o "$1/tree.tar" "$2" && tar -xf "$1/tree.tar" -C "$1"`
		return exec.Command("sh", "-c", unpack, "sh", dir, releasedCommit)
	})
}

// runGo uses the race detector if this test does, to share compiled dependencies with it.
func runGo(t *testing.T, dir, verb string, args ...string) {
	t.Helper()
	info, _ := debug.ReadBuildInfo()
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = slices.Insert(args, 0, "-race")
	}
	cmd := exec.Command("go", slices.Insert(args, 0, verb)...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("go %s in %s: %v\n%s", verb, dir, err, out)
	}
}

// sources returns the Go files of a folder that are not tests.
func sources(t *testing.T, dir string) []string {
	dir, err := filepath.Abs(dir)
	must(t, err)
	files, err := filepath.Glob(filepath.Join(dir, "*.go"))
	must(t, err)
	return slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, "_test.go") })
}

// version is a Node that was built from one commit.
type version struct {
	name string
	node *rpc.Client
}

func startReleased(t *testing.T) *version {
	program := filepath.Join(t.TempDir(), "released")
	runGo(t, releasedTree(t), "build", append([]string{"-ldflags=-s -w", "-o", program}, sources(t, ".")...)...)
	cmd := exec.Command(program)
	cmd.Stderr = os.Stderr
	requests, err := cmd.StdinPipe()
	must(t, err)
	replies, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &version{"old", rpc.NewClient(pipes{replies, requests})}
}

func startCurrent(t *testing.T) *version {
	near, far := net.Pipe()
	go func() {
		if err := serve(far); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { _ = near.Close() })
	return &version{"new", rpc.NewClient(near)}
}

var goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")

func TestReleasedProgramsCompile(t *testing.T) {
	tree, scratch := releasedTree(t), t.TempDir()
	here, err := os.Getwd()
	must(t, err)

	// An overlay puts them in this module, and writes nothing to the checkout.
	overlay := map[string]string{}
	var packages []string
	add := func(name string, files ...string) {
		dir := "_released/" + strings.NewReplacer("/", "-", ".", "-").Replace(name)
		for _, file := range files {
			overlay[filepath.Join(here, dir, filepath.Base(file))] = file
		}
		if len(files) > 0 {
			packages = append(packages, "./"+dir)
		}
	}
	must(t, fs.WalkDir(os.DirFS(tree), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && strings.HasPrefix(name, "examples/") {
			add(name, sources(t, filepath.Join(tree, name))...)
		}
		if !strings.HasSuffix(name, ".md") {
			return nil
		}
		page, err := os.ReadFile(filepath.Join(tree, name))
		for i, block := range goBlock.FindAllStringSubmatch(string(page), -1) {
			source := block[1]
			if !strings.HasPrefix(source, "package ") {
				source = "package block\n" + source
			}
			file := filepath.Join(scratch, fmt.Sprint("block", len(packages), ".go"))
			must(t, os.WriteFile(file, []byte(source), 0o600))
			add(fmt.Sprint(name, i), file)
		}
		return err
	}))
	for _, known := range []string{"./_released/README-md0", "./_released/examples-quickstart"} {
		if !slices.Contains(packages, known) {
			t.Fatalf("%s is not among %q", known, packages)
		}
	}

	text, err := json.Marshal(map[string]map[string]string{"Replace": overlay})
	must(t, err)
	overlayFile := filepath.Join(scratch, "overlay.json")
	must(t, os.WriteFile(overlayFile, text, 0o600))
	// Unlike a build, this compiles without linking.
	runGo(t, here, "list", append([]string{"-export", "-overlay", overlayFile}, packages...)...)
}
