package testsvc

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// SQS is an emulator of SQS, SNS, STS and S3 on one endpoint. It keeps its data
// in memory, and takes any keys.
type SQS struct{ *S3 }

// Moto starts moto, or uses the one that CLAIMBUS_TEST_MOTO names as
// http://ACCESS:SECRET@host:port.
func Moto(t testing.TB) SQS {
	t.Helper()
	return startSQS(t, "CLAIMBUS_TEST_MOTO", func(port int) *exec.Cmd {
		bin := Conda(t, "moto-5.1.22", "moto=5.1.22", "flask", "flask-cors")
		return exec.Command(filepath.Join(bin, "moto_server"), "-H", "127.0.0.1", "-p", fmt.Sprint(port))
	})
}

// Fauxqs starts fauxqs, which is stricter and faster than moto, or uses the one
// that CLAIMBUS_TEST_FAUXQS names as http://ACCESS:SECRET@host:port.
func Fauxqs(t testing.TB) SQS {
	t.Helper()
	return startSQS(t, "CLAIMBUS_TEST_FAUXQS", func(port int) *exec.Cmd {
		// Its own launcher listens on every interface.
		return NodeScript(t, "fauxqs", "2.8.0", fmt.Sprintf(
			`import {buildApp} from "fauxqs"; await buildApp({logger: false}).listen({host: "127.0.0.1", port: %d});`, port))
	})
}

func startSQS(t testing.TB, variable string, command func(port int) *exec.Cmd) SQS {
	t.Helper()
	if s := namedS3(t, variable); s != nil {
		return SQS{s}
	}
	port := Port(t)
	s := localS3(Address(port))
	s.run(func() *Process {
		cmd := command(port)
		cmd.Env = s.childEnv()
		return Start(t, cmd).Await(Listening(Address(port)))
	})
	return SQS{s}
}

// TransportURL is the URL of a transport on this server. It needs Env.
func (s SQS) TransportURL() string {
	return fmt.Sprintf("sqs://?region=%s&endpoint=%s", s3Region, s.Endpoint)
}

// NodeScript returns a command that runs an ES module's source, which may
// import one npm package and what that depends on.
func NodeScript(t testing.TB, pkg, version, source string, args ...string) *exec.Cmd {
	t.Helper()
	bin := Conda(t, "nodejs-22", "nodejs=22")
	cmd := exec.Command(filepath.Join(bin, "node"), append([]string{"--input-type=module", "--eval", source, "--"}, args...)...)
	cmd.Dir = Install(t, pkg+"-"+version, "the tests fetch it with npm", func(dir string) *exec.Cmd {
		npm := exec.Command(filepath.Join(bin, "npm"), "install", "--prefix", dir, "--no-audit", "--no-fund", "--ignore-scripts", pkg+"@"+version)
		npm.Env = append(os.Environ(), "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"))
		return npm
	})
	return cmd
}
