// Package doctest checks the README and the docs.
package doctest

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const root = "../../.."

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// files returns the text of each file with the suffix, by its path from the root.
func files(t *testing.T, suffix string) map[string]string {
	texts, tree := map[string]string{}, os.DirFS(root)
	check(t, fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || path == "dist") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, suffix) {
			return err
		}
		text, err := fs.ReadFile(tree, path)
		texts[path] = string(text)
		return err
	}))
	return texts
}

func TestGoBlocksCompile(t *testing.T) {
	// Inside the module, so that the blocks import this checkout. The
	// underscore hides it from the patterns of other go commands.
	dir, err := os.MkdirTemp(".", "_blocks")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })

	var packages []string
	for path, text := range files(t, ".md") {
		for i, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			source := block[1]
			if !strings.HasPrefix(source, "package ") {
				source = "package block\n" + source
			}
			pkg := filepath.Join(dir, fmt.Sprint(strings.NewReplacer("/", "-", ".", "-").Replace(path), i))
			check(t, os.Mkdir(pkg, 0o755))
			check(t, os.WriteFile(filepath.Join(pkg, "block.go"), []byte(source), 0o644))
			packages = append(packages, "./"+filepath.ToSlash(pkg))
		}
	}
	if len(packages) == 0 {
		t.Fatal("found no Go block")
	}
	if out, err := exec.Command("go", append([]string{"vet"}, packages...)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for path, text := range files(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([^):# ]+)[)#]`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(root, filepath.Dir(path), link[1])); err != nil {
				t.Errorf("%s links to %s, which is missing", path, link[1])
			}
		}
	}
}

func TestNamedTestsExist(t *testing.T) {
	var tests strings.Builder
	for _, source := range files(t, "_test.go") {
		tests.WriteString(source)
	}
	for path, text := range files(t, ".md") {
		for _, name := range regexp.MustCompile("`((?:Test|Fuzz|Benchmark)[A-Z]\\w+)").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "func "+name[1]+"(") {
				t.Errorf("%s names %s, which is missing", path, name[1])
			}
		}
	}
}
