package testsvc

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// RabbitMQTLS is a TLS listener that demands a client certificate.
type RabbitMQTLS struct {
	Address                   string
	CAFile, CertFile, KeyFile string   // for a client, whose certificate names the user guest
	Config                    []string // for StartRabbitMQ
}

// NewRabbitMQTLS makes an authority, and certificates for a broker and a client.
func NewRabbitMQTLS(t testing.TB) RabbitMQTLS {
	t.Helper()
	dir := t.TempDir()
	write := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	// The first certificate issued is the authority.
	var authority *x509.Certificate
	var authorityKey *ecdsa.PrivateKey
	issue := func(name string) (certFile, keyFile string) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		must(t, err)
		cert := &x509.Certificate{
			Subject:               pkix.Name{CommonName: name},
			NotBefore:             time.Now().Add(-time.Hour),
			NotAfter:              time.Now().Add(24 * time.Hour),
			IPAddresses:           []net.IP{net.IPv4(127, 0, 0, 1)},
			KeyUsage:              x509.KeyUsageDigitalSignature,
			BasicConstraintsValid: true,
		}
		if authority == nil {
			cert.IsCA = true
			cert.KeyUsage = x509.KeyUsageCertSign
			authority = cert
			authorityKey = key
		}
		certDER, err := x509.CreateCertificate(rand.Reader, cert, authority, key.Public(), authorityKey)
		must(t, err)
		keyDER, err := x509.MarshalPKCS8PrivateKey(key)
		must(t, err)
		return write(name+".pem", "CERTIFICATE", certDER), write(name+".key", "PRIVATE KEY", keyDER)
	}

	r := RabbitMQTLS{Address: Address(Port(t))}
	r.CAFile, _ = issue("authority")
	r.CertFile, r.KeyFile = issue("guest")
	brokerCert, brokerKey := issue("broker")
	r.Config = []string{
		"listeners.ssl.1 = " + r.Address,
		"ssl_options.cacertfile = " + r.CAFile,
		"ssl_options.certfile = " + brokerCert,
		"ssl_options.keyfile = " + brokerKey,
		"ssl_options.verify = verify_peer",
		"ssl_options.fail_if_no_peer_cert = true",
		"auth_mechanisms.1 = PLAIN",
		"auth_mechanisms.2 = EXTERNAL",
		"ssl_cert_login_from = common_name",
	}
	return r
}
