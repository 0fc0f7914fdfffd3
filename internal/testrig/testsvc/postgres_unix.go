//go:build unix

package testsvc

import (
	"os"
	"os/exec"
	"syscall"
)

// postgresID is the user and group, nobody, that stand in for root, as which
// PostgreSQL refuses to run.
const postgresID = 65534

func runAsPostgres(cmd *exec.Cmd) {
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: postgresID, Gid: postgresID}}
	}
}

func giveToPostgres(paths ...string) error {
	if os.Geteuid() != 0 {
		return nil
	}
	for _, path := range paths {
		if err := os.Chown(path, postgresID, postgresID); err != nil {
			return err
		}
	}
	return nil
}
