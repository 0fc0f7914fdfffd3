package testsvc

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// PythonPeer returns a command that runs a script which may import AWS's
// extended clients for SQS and SNS. Its first argument is the server's endpoint.
func (s SQS) PythonPeer(ctx context.Context, t testing.TB, script string, args ...string) *exec.Cmd {
	t.Helper()
	python := Python(t, "aws-extended-clients-1.0.1", "amazon-sqs-extended-client==1.0.1", "amazon-sns-extended-client==1.0.1")
	cmd := exec.CommandContext(ctx, python, append([]string{script, s.Endpoint}, args...)...)
	cmd.Env = s.childEnv()
	return cmd
}

const javaPeerProject = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>peer</artifactId><version>1</version>
  <dependencyManagement><dependencies>
    <dependency><groupId>software.amazon.awssdk</groupId><artifactId>bom</artifactId><version>2.59.7</version><type>pom</type><scope>import</scope></dependency>
  </dependencies></dependencyManagement>
  <dependencies>
    <dependency><groupId>com.amazonaws</groupId><artifactId>amazon-sqs-java-extended-client-lib</artifactId><version>2.1.2</version></dependency>
    <dependency><groupId>software.amazon.awssdk</groupId><artifactId>url-connection-client</artifactId></dependency>
  </dependencies>
</project>`

// JavaPeer is [SQS.PythonPeer] for a Java source file and AWS's extended client for SQS.
func (s SQS) JavaPeer(ctx context.Context, t testing.TB, source string, args ...string) *exec.Cmd {
	t.Helper()
	jars := Maven(t, "aws-extended-client-java-2.1.2", javaPeerProject)
	return s.Java(ctx, jars, source, args...)
}

// Java returns a command that runs a source file with a folder of jars, and with
// the server's keys. Its first argument is the server's endpoint.
func (s *S3) Java(ctx context.Context, jars, source string, args ...string) *exec.Cmd {
	options := []string{"-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "--class-path", filepath.Join(jars, "*"), source, s.Endpoint}
	cmd := exec.CommandContext(ctx, "java", append(options, args...)...)
	cmd.Env = s.childEnv()
	return cmd
}

// childEnv is this process's environment with Env, for other languages' SDKs.
// To them, an empty profile is one that is missing.
func (s *S3) childEnv() []string {
	env := slices.Concat(os.Environ(), s.Env(), []string{"AWS_DEFAULT_REGION=" + s3Region})
	return slices.DeleteFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "AWS_PROFILE=") })
}
