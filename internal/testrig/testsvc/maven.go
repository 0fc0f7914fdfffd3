package testsvc

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Maven installs the dependencies of a pom.xml into the cache under name, which
// should change with their versions, and returns the folder of their jars.
func Maven(t testing.TB, name, pom string) string {
	t.Helper()
	return Install(t, name, "install a JDK 17 and Maven, and the tests fetch it", func(dir string) *exec.Cmd {
		project := filepath.Join(t.TempDir(), "pom.xml")
		must(t, os.WriteFile(project, []byte(pom), 0o600))
		return exec.Command("mvn", "--batch-mode", "--quiet", "--file", project, "-DoutputDirectory="+dir,
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
	})
}
