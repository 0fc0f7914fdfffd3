package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/claimbus/claimbus/internal/testrig/clitest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// awsRole names parts of the docs: S3 policies by heading, and rows of the SQS table.
type awsRole struct{ policies, rows []string }

// awsGate stands between roles and the servers, and records what each is denied.
// MinIO applies a role's policy itself. The SQS emulator checks nothing, so the
// gate does.
type awsGate struct {
	t                *testing.T
	transport, store string // URLs, to which a role adds its profile
	env              []string
	roleOfKey        map[string]string
	actions          map[string][]string // by role

	mu     sync.Mutex
	denied []string
}

var (
	actionInDocs = regexp.MustCompile("`((?:sqs|sns|s3):\\w+)`")
	keyInRequest = regexp.MustCompile(`Credential=([^/]*)/`)
)

func newAWSGate(t *testing.T, minio *testsvc.S3, queues testsvc.SQS, docs string, roles map[string]awsRole) *awsGate {
	g := &awsGate{t: t, roleOfKey: map[string]string{}, actions: map[string][]string{}}
	bucket := minio.Bucket(t)
	tokens := sts.New(sts.Options{
		BaseEndpoint: &minio.Endpoint, Region: "us-east-1",
		Credentials: credentials.NewStaticCredentialsProvider(minio.AccessKey, minio.SecretKey, ""),
	})
	var profiles bytes.Buffer
	for name, role := range roles {
		out, err := tokens.AssumeRole(t.Context(), &sts.AssumeRoleInput{
			RoleArn: new("arn:aws:iam::000000000000:role/test"), RoleSessionName: new("test"),
			Policy: new(testsvc.DocumentedPolicy(t, docs, bucket, "store", role.policies...)),
		})
		if err != nil {
			t.Fatal(name, err)
		}
		keys := out.Credentials
		fmt.Fprintf(&profiles, "[%s]\naws_access_key_id=%s\naws_secret_access_key=%s\naws_session_token=%s\n",
			name, *keys.AccessKeyId, *keys.SecretAccessKey, *keys.SessionToken)
		g.roleOfKey[*keys.AccessKeyId] = name
		g.actions[name] = documentedActions(t, docs, role.rows)
	}
	file := filepath.Join(t.TempDir(), "credentials")
	if err := os.WriteFile(file, profiles.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	minio.Setenv(t)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
	g.env = append(minio.Env(), "AWS_SHARED_CREDENTIALS_FILE="+file)
	g.store = fmt.Sprintf("s3://%s/store?endpoint=%s", bucket, g.watchStore(minio.Endpoint))
	g.transport = "sqs://?endpoint=" + g.guardQueues(queues.Endpoint)
	return g
}

func documentedActions(t *testing.T, docs string, rows []string) (actions []string) {
	for _, row := range rows {
		_, rest, found := strings.Cut(docs, "\n| "+row+" |")
		if !found {
			t.Fatalf("the docs have no row %q", row)
		}
		line, _, _ := strings.Cut(rest, "\n")
		for _, match := range actionInDocs.FindAllStringSubmatch(line, -1) {
			actions = append(actions, match[1])
		}
	}
	return actions
}

// as is a site whose buses and commands have one role's credentials.
func (g *awsGate) as(role string) site {
	s := site{Shell: clitest.NewShell(g.t, g.env...), transport: g.transport + "&profile=" + role, store: g.store + "&profile=" + role}
	s.Env = append(s.Env, "CLAIMBUS_TRANSPORT="+s.transport, "CLAIMBUS_STORE="+s.store)
	return s
}

func (g *awsGate) roleOf(r *http.Request) string {
	if match := keyInRequest.FindStringSubmatch(r.Header.Get("Authorization")); match != nil {
		return g.roleOfKey[match[1]]
	}
	return ""
}

func (g *awsGate) deny(r *http.Request, what string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.denied = append(g.denied, g.roleOf(r)+": "+what)
}

func (g *awsGate) denials() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Compact(slices.Sorted(slices.Values(g.denied)))
}

func (g *awsGate) forwardTo(endpoint string) *httputil.ReverseProxy {
	target, err := url.Parse(endpoint)
	if err != nil {
		g.t.Fatal(err)
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	return forward
}

func (g *awsGate) serve(handler http.Handler) string {
	server := httptest.NewServer(handler)
	g.t.Cleanup(server.Close)
	return server.URL
}

func (g *awsGate) watchStore(endpoint string) string {
	forward := g.forwardTo(endpoint)
	forward.ModifyResponse = func(answer *http.Response) error {
		r := answer.Request
		if answer.StatusCode == http.StatusForbidden {
			g.deny(r, r.Method+" "+r.URL.RequestURI())
		} else if r.URL.Query().Has("delete") { // whose keys are denied one by one
			body, err := io.ReadAll(answer.Body)
			if bytes.Contains(body, []byte("AccessDenied")) {
				g.deny(r, string(body))
			}
			err = errors.Join(err, answer.Body.Close())
			answer.Body = io.NopCloser(bytes.NewReader(body))
			return err
		}
		return nil
	}
	return g.serve(forward)
}

func (g *awsGate) guardQueues(endpoint string) string {
	forward := g.forwardTo(endpoint)
	return g.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		action := iamAction(r, body)
		if action == "sns:GetCallerIdentity" || slices.Contains(g.actions[g.roleOf(r)], action) { // the first is STS's
			forward.ServeHTTP(w, r)
			return
		}
		g.deny(r, action)
		w.WriteHeader(http.StatusForbidden)
	}))
}

// iamAction is the permission that a request needs. A batch needs that of one entry.
func iamAction(r *http.Request, body []byte) string {
	if call, ok := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."); ok {
		return "sqs:" + strings.TrimSuffix(call, "Batch")
	}
	if r.Method != http.MethodPost {
		return map[string]string{"GET": "s3:GetObject", "PUT": "s3:PutObject", "DELETE": "s3:DeleteObject"}[r.Method]
	}
	form, _ := url.ParseQuery(string(body))
	return "sns:" + strings.TrimSuffix(form.Get("Action"), "Batch")
}
