//go:build !unix

package testsvc

import "os/exec"

func runAsPostgres(*exec.Cmd) {}

func giveToPostgres(...string) error { return nil }
