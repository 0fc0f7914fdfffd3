// Package doctest checks the README and the docs: their Go compiles, their links
// and the tests that they name exist, and the tutorial works as it is written.
package doctest

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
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
	check(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (entry.Name() == ".git" || name == "dist") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(name, suffix) {
			return err
		}
		text, err := fs.ReadFile(tree, name)
		texts[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	return texts
}

// block is a fenced block of a page.
type block struct {
	before   string // the prose since the last block
	language string
	text     string
}

var fence = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")

func blocks(page string) []block {
	var found []block
	end := 0
	for _, at := range fence.FindAllStringSubmatchIndex(page, -1) {
		found = append(found, block{before: page[end:at[0]], language: page[at[2]:at[3]], text: page[at[4]:at[5]]})
		end = at[1]
	}
	return found
}

var (
	link    = regexp.MustCompile(`\]\(([^):# ]*)(?:#([^) ]+))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notSlug = regexp.MustCompile(`[^\pL\pN _-]`)
)

// anchors names a page's headings as GitHub does.
func anchors(page string) []string {
	var names []string
	seen := map[string]int{}
	for _, match := range heading.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
		title := strings.ToLower(link.ReplaceAllString(match[1], ""))
		name := strings.ReplaceAll(notSlug.ReplaceAllString(title, ""), " ", "-")
		if seen[name] > 0 {
			names = append(names, fmt.Sprint(name, "-", seen[name]))
		} else {
			names = append(names, name)
		}
		seen[name]++
	}
	return names
}

func TestLinksLeadSomewhere(t *testing.T) {
	pages := files(t, ".md")
	linked := map[string]bool{"README.md": true}
	for name, page := range pages {
		for _, match := range link.FindAllStringSubmatch(fence.ReplaceAllString(page, ""), -1) {
			target, anchor := name, match[2]
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
				linked[target] = true
			}
			if _, err := os.Stat(filepath.Join(root, target)); err != nil {
				t.Errorf("%s links to %s, which is missing", name, target)
			} else if anchor != "" && !slices.Contains(anchors(pages[target]), anchor) {
				t.Errorf("%s links to %s#%s, which is no heading there", name, target, anchor)
			}
		}
	}
	for name := range pages {
		if strings.HasPrefix(name, "docs/") && !linked[name] {
			t.Errorf("no page links to %s", name)
		}
	}
}

func TestNamedTestsExist(t *testing.T) {
	var tests strings.Builder
	for _, source := range files(t, "_test.go") {
		tests.WriteString(source)
	}
	for page, text := range files(t, ".md") {
		for _, name := range regexp.MustCompile("`((?:Test|Fuzz|Benchmark)[A-Z]\\w+)").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "func "+name[1]+"(") {
				t.Errorf("%s names %s, which is missing", page, name[1])
			}
		}
	}
}
