package testsvc

import "testing"

// RabbitMQTLS is a TLS listener that demands a client certificate.
type RabbitMQTLS struct {
	Address                   string
	CAFile, CertFile, KeyFile string   // for a client, whose certificate names the user guest
	Config                    []string // for StartRabbitMQ
}

// NewRabbitMQTLS makes an authority, and certificates for a broker and a client.
func NewRabbitMQTLS(t testing.TB) RabbitMQTLS {
	t.Helper()
	authority := NewAuthority(t)
	r := RabbitMQTLS{Address: Address(Port(t)), CAFile: authority.File}
	r.CertFile, r.KeyFile = authority.Issue("guest")
	brokerCert, brokerKey := authority.Issue("broker")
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
