package testsvc

import (
	"path/filepath"
	"testing"
)

// Promtool returns the path of Prometheus's checker of metrics, rules and settings.
func Promtool(t testing.TB) string {
	t.Helper()
	return filepath.Join(unpackDebian(t, "debian-prometheus", "prometheus"), "usr", "bin", "promtool")
}
