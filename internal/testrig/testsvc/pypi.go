package testsvc

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// Python installs PyPI packages into the cache under name, which should change
// with their versions, and returns an interpreter that can import them.
func Python(t testing.TB, name string, packages ...string) string {
	t.Helper()
	python := filepath.Join(Conda(t, "python-3.12", "python=3.12"), "python")
	dir := Install(t, name, "the tests fetch it with pip", func(dir string) *exec.Cmd {
		const install = `python=$1 dir=$2; shift 2; "$python" -m venv "$dir" && "$dir/bin/pip" install --quiet --disable-pip-version-check "$@"`
		return exec.Command("sh", append([]string{"-c", install, "sh", python, dir}, packages...)...)
	})
	return filepath.Join(dir, "bin", "python")
}
