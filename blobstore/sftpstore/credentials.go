package sftpstore

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

func authMethods(keyFile, password string) ([]ssh.AuthMethod, error) {
	var methods []ssh.AuthMethod
	if keyFile != "" {
		if strings.Contains(keyFile, "PRIVATE KEY") { // the error of reading it would quote it
			return nil, errors.New(`parameter "key" must be the path of a file, not the key itself`)
		}
		pem, err := os.ReadFile(keyFile)
		if err != nil {
			return nil, fmt.Errorf(`parameter "key": %w`, err)
		}
		signer, err := ssh.ParsePrivateKey(pem)
		if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked && password != "" {
			signer, err = ssh.ParsePrivateKeyWithPassphrase(pem, []byte(password))
			password = "" // a passphrase is not for the server to see
		}
		if err != nil {
			return nil, fmt.Errorf(`parameter "key": %s: %w`, keyFile, err)
		}
		methods = append(methods, ssh.PublicKeys(signer))
	}
	if password != "" {
		// Servers that use PAM ask for the password as a question.
		answer := func(_, _ string, questions []string, _ []bool) ([]string, error) {
			return slices.Repeat([]string{password}, len(questions)), nil
		}
		methods = append(methods, ssh.Password(password), ssh.KeyboardInteractive(answer))
	}
	if len(methods) == 0 {
		return nil, errors.New(`sftp:// needs a password, or a private key file in the parameter "key"`)
	}
	return methods, nil
}

func hostKeyCheck(knownHosts string, fingerprints []string) (ssh.HostKeyCallback, error) {
	switch {
	case len(fingerprints) > 0 && knownHosts != "":
		return nil, errors.New(`give either "host_key" or "known_hosts", not both`)
	case len(fingerprints) > 0:
		return pinned(fingerprints)
	case knownHosts == "":
		home, err := os.UserHomeDir()
		if err != nil {
			return nil, fmt.Errorf(`cannot verify the server without "host_key" or "known_hosts": %w`, err)
		}
		knownHosts = filepath.Join(home, ".ssh", "known_hosts")
	}
	check, err := knownhosts.New(knownHosts)
	if err != nil {
		return nil, fmt.Errorf(`cannot verify the server; set "host_key" or "known_hosts": %w`, err)
	}
	return check, nil
}

func pinned(fingerprints []string) (ssh.HostKeyCallback, error) {
	for i, fingerprint := range fingerprints {
		// A query turns the "+" of base64 into a space.
		fingerprints[i] = strings.ReplaceAll(fingerprint, " ", "+")
		encoded, ok := strings.CutPrefix(fingerprints[i], "SHA256:")
		if sum, err := base64.RawStdEncoding.DecodeString(encoded); !ok || err != nil || len(sum) != sha256.Size {
			return nil, errors.New(`parameter "host_key" must be a fingerprint as ssh-keygen -l prints it: SHA256:…`)
		}
	}
	return func(_ string, _ net.Addr, key ssh.PublicKey) error {
		if !slices.Contains(fingerprints, ssh.FingerprintSHA256(key)) {
			return errors.New(`it is not the one in "host_key"`)
		}
		return nil
	}, nil
}
