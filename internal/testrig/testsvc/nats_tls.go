package testsvc

import (
	"fmt"
	"path/filepath"
	"testing"
)

// NATSTLS makes a server demand TLS and a client certificate.
type NATSTLS struct {
	CAFile, CertFile, KeyFile string // for a client

	config string
}

// NewNATSTLS makes an authority, and certificates for a server and a client.
func NewNATSTLS(t testing.TB) *NATSTLS {
	t.Helper()
	files := NewRabbitMQTLS(t)
	server := filepath.Join(filepath.Dir(files.CAFile), "broker")
	return &NATSTLS{
		CAFile: files.CAFile, CertFile: files.CertFile, KeyFile: files.KeyFile,
		config: fmt.Sprintf("tls {cert_file: %q, key_file: %q, ca_file: %q, verify: true, timeout: 30}", server+".pem", server+".key", files.CAFile),
	}
}
