package testsvc

import (
	"os"
	"path/filepath"
	"testing"
)

// KafkaPassword is the password of every user of a [SecureKafka].
const KafkaPassword = "s3cret-word"

// SecureKafka is a broker that checks ACLs. Its plain listener, and the user
// admin, may do anything. The user app may do nothing until a test allows it.
type SecureKafka struct {
	*Kafka
	SASLAddress               string // TLS, and then PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512
	TLSAddress                string // TLS that demands a client certificate
	CAFile, CertFile, KeyFile string // for a client, whose certificate may do anything
}

// StartSecureKafka is [StartKafka] with two more listeners.
func StartSecureKafka(t testing.TB, config ...string) SecureKafka {
	t.Helper()
	s := SecureKafka{SASLAddress: Address(Port(t)), TLSAddress: Address(Port(t))}
	authority := NewAuthority(t)
	s.CAFile = authority.File
	s.CertFile, s.KeyFile = authority.Issue("admin")

	// Kafka wants the key and the certificate in one file.
	certFile, keyFile := authority.Issue("broker")
	cert, err := os.ReadFile(certFile)
	must(t, err)
	key, err := os.ReadFile(keyFile)
	must(t, err)
	keystore := filepath.Join(t.TempDir(), "broker.pem")
	must(t, os.WriteFile(keystore, append(key, cert...), 0o600))

	const scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	setup := kafkaSetup{
		listeners: []string{"SASL_SSL://" + s.SASLAddress, "SSL://" + s.TLSAddress},
		config: append([]string{
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
			"super.users=User:ANONYMOUS;User:admin;User:CN=admin",
			"ssl.keystore.type=PEM", "ssl.keystore.location=" + keystore,
			"ssl.truststore.type=PEM", "ssl.truststore.location=" + s.CAFile,
			"ssl.client.auth=required",
			"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
			"listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=" + scram,
			"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=" + scram,
			"listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required" +
				` user_admin="` + KafkaPassword + `" user_app="` + KafkaPassword + `";`,
		}, config...),
	}
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
		for _, user := range []string{"admin", "app"} {
			setup.format = append(setup.format, "--add-scram", mechanism+"=[name="+user+",password="+KafkaPassword+"]")
		}
	}
	s.Kafka = startKafkaNodes(t, 1, setup)[0]
	return s
}
