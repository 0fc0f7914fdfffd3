package doctest

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const (
	module   = "github.com/claimbus/claimbus"
	tutorial = "docs/tutorial.md"
)

// implied are the packages that a block may use with no import.
var implied = []string{
	"context", "database/sql", "errors", "fmt", "io", "log", "log/slog", "net/http", "os", "os/signal", "strings", "syscall", "testing", "time",
	module + "/blobstore", module + "/bus", module + "/bus/bustest", module + "/bus/deadletter", module + "/databus", module + "/databus/janitor",
}

var (
	packageClause = regexp.MustCompile(`(?m)^package `)
	importClause  = regexp.MustCompile(`(?m)^import `)
	comment       = regexp.MustCompile(`(?m)(^|\s)//.*$`)
)

// packagesOf returns the source of each package on a page. A block that has a
// package clause or an import stands alone. The others are declarations, and
// make one package together, so that a page can build on its earlier blocks.
func packagesOf(page string) []string {
	var sources []string
	var declarations strings.Builder
	for _, b := range blocks(page) {
		switch {
		case b.language != "go":
		case packageClause.MatchString(b.text):
			sources = append(sources, b.text)
		case importClause.MatchString(b.text):
			sources = append(sources, "package block\n"+b.text)
		default:
			declarations.WriteString(b.text)
		}
	}
	if declarations.Len() > 0 {
		sources = append(sources, "package block\n"+importsFor(declarations.String())+declarations.String())
	}
	return sources
}

func importsFor(source string) string {
	code := comment.ReplaceAllString(source, "")
	var imports strings.Builder
	for _, pkg := range implied {
		if regexp.MustCompile(`[^\w.]` + path.Base(pkg) + `\.[A-Z]`).MatchString(code) {
			fmt.Fprintf(&imports, "import %q\n", pkg)
		}
	}
	return imports.String()
}

func TestGoBlocksCompile(t *testing.T) {
	// Inside the module, so that the blocks import this checkout. The
	// underscore hides it from the patterns of other go commands.
	dir, err := os.MkdirTemp(".", "_blocks")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })

	pages := files(t, ".md")
	delete(pages, tutorial) // its blocks are a module, which TestTutorial builds
	var packages []string
	for name, page := range pages {
		for i, source := range packagesOf(page) {
			pkg := filepath.Join(dir, fmt.Sprint(strings.NewReplacer("/", "-", ".", "-").Replace(name), i))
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
