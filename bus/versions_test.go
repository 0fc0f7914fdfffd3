package bus_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Go gives a program the highest version that any of its modules requires. So a
// new requirement, or an update of one, can raise what the program chose.
func TestAProgramKeepsItsOwnVersions(t *testing.T) {
	floors := map[string]string{
		"go.opentelemetry.io/otel":        "v1.43.0",
		"go.opentelemetry.io/otel/metric": "v1.43.0",
		"go.opentelemetry.io/otel/trace":  "v1.43.0",
		"go.opentelemetry.io/otel/sdk":    "v1.43.0", // Google's storage client imports it
		"github.com/jackc/pgx/v5":         "v5.14.1", // its changelog has advisories for every earlier one
		"github.com/google/uuid":          "v1.6.0",
		"google.golang.org/protobuf":      "v1.36.11",
	}

	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root, err := filepath.Abs("..")
	must(err)
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	must(err)
	goMod := fmt.Appendf(nil, "module program\ngo 1.26.0\nrequire github.com/claimbus/claimbus v0.0.0\nreplace github.com/claimbus/claimbus => %q\n", root)
	for module, version := range floors {
		goMod = fmt.Appendf(goMod, "require %s %s\n", module, version)
	}
	program := t.TempDir()
	must(os.WriteFile(filepath.Join(program, "go.mod"), goMod, 0o644))
	must(os.WriteFile(filepath.Join(program, "go.sum"), sums, 0o644))

	list := exec.Command("go", "list", "-mod=mod", "-m", "-e", "-f", "{{.Path}} {{.Version}}", "all")
	list.Dir = program
	list.Stderr = t.Output()
	modules, err := list.Output()
	must(err)
	selected := map[string]string{}
	for line := range strings.Lines(string(modules)) {
		module, version, _ := strings.Cut(strings.TrimSpace(line), " ")
		selected[module] = version
	}
	for module, version := range floors {
		if selected[module] != version {
			t.Errorf("a program that requires %s %s gets %q", module, version, selected[module])
		}
	}
}
