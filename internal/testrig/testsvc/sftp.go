package testsvc

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/crypto/ssh"
)

// SFTPServer is a running SFTP server. A login starts in Dir.
type SFTPServer struct {
	*FileServer
	User string
	// User logs in with the private key in KeyFile, or else with Password.
	KeyFile, Password string
	// HostKeys are the server's public keys, one of each kind, in the form of a
	// .pub file.
	HostKeys []string
}

// OpenSSH starts sshd without privileges, so that it needs no account or
// folder of its own. It serves nothing but SFTP.
func OpenSSH(t testing.TB) *SFTPServer {
	t.Helper()
	bin := Conda(t, "openssh-10.5", "openssh=10.5p1")
	s := &SFTPServer{FileServer: newFileServer(t)}
	newKey := func(name, kind string) (file, public string) {
		file = filepath.Join(s.home, name)
		if out, err := exec.Command(filepath.Join(bin, "ssh-keygen"), "-q", "-t", kind, "-N", "", "-f", file).CombinedOutput(); err != nil {
			t.Fatalf("ssh-keygen: %v\n%s", err, out)
		}
		s.own(t, file)
		text, err := os.ReadFile(file + ".pub")
		must(t, err)
		return file, string(text)
	}
	keyFile, authorized := newKey("client", "ed25519")
	s.User = s.account.Username
	s.KeyFile = keyFile
	config := fmt.Appendf(nil, `ListenAddress %s
AuthorizedKeysFile %s
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
PerSourcePenalties no
MaxStartups 100
Subsystem sftp internal-sftp
ForceCommand internal-sftp -d %s
`, s.Address, s.writeFile("authorized_keys", []byte(authorized)), s.Dir)
	for _, kind := range []string{"ed25519", "ecdsa", "rsa"} {
		file, public := newKey("host_"+kind, kind)
		config = fmt.Appendf(config, "HostKey %s\n", file)
		s.HostKeys = append(s.HostKeys, public)
	}
	s.start(filepath.Join(bin, "sshd"), "-D", "-e", "-f", s.writeFile("sshd_config", config))
	return s
}

// ProFTPDOverSSH starts ProFTPD's SFTP module, which takes a password.
func ProFTPDOverSSH(t testing.TB) *SFTPServer {
	t.Helper()
	s := &SFTPServer{FileServer: newFileServer(t), User: "writer", Password: writerPassword}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	private, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	public, err := ssh.NewPublicKey(key.Public())
	must(t, err)
	s.HostKeys = []string{string(ssh.MarshalAuthorizedKey(public))}
	keyFile := s.writeFile("host_key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private}))
	s.startProFTPD("LoadModule mod_sftp.c\nSFTPEngine on\nSFTPHostKey " + keyFile)
	return s
}
