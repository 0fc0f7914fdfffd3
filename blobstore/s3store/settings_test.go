package s3store

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// plainClient has the SDK's default settings.
func plainClient(server *testsvc.S3) *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: &server.Endpoint, Region: "us-east-1", UsePathStyle: true,
		Credentials: credentials.NewStaticCredentialsProvider(server.AccessKey, server.SecretKey, ""),
	})
}

func testEncryption(t *testing.T, server *testsvc.S3) {
	if !server.Killable() {
		t.Skip("needs the KMS key of the tests' own server")
	}
	for params, want := range map[string]types.ServerSideEncryption{"": "", "&sse=AES256": "AES256", "&kms_key_id=test-key": "aws:kms"} {
		store, ctx, data := blobtest.Open(t, server.StoreURL(t)+params), t.Context(), blobtest.Content(9<<20)
		must(t, store.PutBytes(ctx, "whole", data))
		must(t, store.Put(ctx, "parts", blobtest.Stream(data), -1))
		must(t, store.Copy(ctx, "copy", "parts"))
		for _, key := range []string{"whole", "parts", "copy"} {
			d := driverOf(store)
			head, err := d.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: d.bucket, Key: d.name(key)})
			must(t, err)
			if head.ServerSideEncryption != want {
				t.Errorf("with %q, %s is encrypted with %q, want %q", params, key, head.ServerSideEncryption, want)
			}
			blobtest.WantBlob(t, store, key, data)
		}
	}
}

func testInspect(t *testing.T, server *testsvc.S3) {
	store, ctx := blobtest.Open(t, server.StoreURL(t)), t.Context()
	d := driverOf(store)
	expire := func(id string, status types.ExpirationStatus, filter types.LifecycleRuleFilter) types.LifecycleRule {
		return types.LifecycleRule{ID: &id, Status: status, Filter: &filter, Expiration: &types.LifecycleExpiration{Days: new(int32(7))}}
	}
	check := func(rules []types.LifecycleRule, want ...string) {
		t.Helper()
		_, err := d.client.PutBucketLifecycleConfiguration(ctx, &s3.PutBucketLifecycleConfigurationInput{
			Bucket: d.bucket, LifecycleConfiguration: &types.BucketLifecycleConfiguration{Rules: rules},
		}, contentMD5)
		must(t, err)
		findings, err := store.Inspect(ctx)
		must(t, err)
		if len(findings) != len(want) {
			t.Fatalf("findings = %v, want %q", findings, want)
		}
		for i, finding := range findings {
			if !strings.Contains(finding.Problem, want[i]) || finding.DropsData == (want[i] == "keeps versions") {
				t.Errorf("finding = %v, want %q", finding, want[i])
			}
			if strings.Contains(finding.Fix, "suspend") {
				t.Errorf("%q frees no version", finding.Fix)
			}
		}
	}
	harmless := []types.LifecycleRule{
		expire("neighbour", "Enabled", types.LifecycleRuleFilter{Prefix: new("store2/")}),
		expire("off", "Disabled", types.LifecycleRuleFilter{Prefix: new("store/")}),
		expire("tagged", "Enabled", types.LifecycleRuleFilter{Tag: &types.Tag{Key: new("k"), Value: new("v")}}),
	}
	check(append(harmless,
		expire("all", "Enabled", types.LifecycleRuleFilter{Prefix: new("")}),
		expire("inside", "Enabled", types.LifecycleRuleFilter{Prefix: new("store/blobs/")}),
	), `"all" deletes objects after 7 days`, `"inside"`)

	_, err := d.client.PutBucketVersioning(ctx, &s3.PutBucketVersioningInput{
		Bucket: d.bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: "Enabled"},
	}, contentMD5)
	must(t, err)
	check(harmless, "keeps versions")
	_, err = d.client.PutBucketVersioning(ctx, &s3.PutBucketVersioningInput{
		Bucket: d.bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: "Suspended"},
	}, contentMD5)
	must(t, err)
	check(harmless, "keeps versions")
	check([]types.LifecycleRule{{
		ID: new("old"), Status: "Enabled", Filter: &types.LifecycleRuleFilter{Prefix: new("store/")},
		NoncurrentVersionExpiration: &types.NoncurrentVersionExpiration{NoncurrentDays: new(int32(1))},
	}})
}

// testPolicies gives policies in the docs to a session of MinIO's, and checks
// that each reaches only its own folders. cmd/claimbus runs the roles themselves.
func testPolicies(t *testing.T, server *testsvc.S3) {
	page, err := os.ReadFile("../../docs/drivers/s3store.md")
	must(t, err)
	roles := []struct{ name, put, get, remove string }{
		{"Sender", "blobs holds marks", "blobs marks", ""},
		{"Endpoint", "blobs holds marks dead archive counters", "blobs marks counters", "counters"},
		{"Dead letters", "archive", layout, "dead archive"},
		{"Unsubscribe", "marks", "marks", "marks"},
		{"Janitor", "archive janitor", layout, layout},
	}
	for _, role := range roles {
		t.Run(role.name, func(t *testing.T) {
			bucket, ctx := server.Bucket(t), t.Context()
			location := fmt.Sprintf("s3://%s/store?endpoint=%s", bucket, server.Endpoint)
			admin := blobtest.Open(t, location)
			policy := testsvc.DocumentedPolicy(t, string(page), bucket, "store", role.name)
			assume(t, server, policy)
			store := blobtest.Open(t, location)
			for folder := range strings.FieldsSeq(layout) {
				key := folder + "/key"
				must(t, admin.PutBytes(ctx, key, []byte("x")))
				expect := func(allowed string, err, want error) {
					t.Helper()
					if !strings.Contains(allowed, folder) {
						want = blobstore.ErrDenied
					}
					if want == nil {
						must(t, err)
					}
					blobtest.WantKind(t, err, want)
				}
				expect(role.put, store.PutBytes(ctx, key, []byte("y")), nil)
				if strings.Contains(role.get, folder) {
					_, err := store.Get(ctx, folder+"/missing")
					blobtest.WantKind(t, err, blobstore.ErrNotFound)
				}
				body, err := store.Get(ctx, key)
				if expect(role.get, err, nil); err == nil {
					must(t, body.Close())
				}
				expect(role.remove, store.Delete(ctx, key), nil)
			}
			if strings.Contains(role.put, "blobs") {
				must(t, store.Put(ctx, "blobs/large", blobtest.Stream(blobtest.Content(6<<20)), -1))
				must(t, store.Copy(ctx, "blobs/forwarded", "blobs/large"))
			}
			if role.name != "Janitor" {
				return
			}
			killed := driverOf(admin).newUpload("blobs/killed")
			must(t, killed.Begin(ctx))
			if n, err := store.AbortUploads(ctx, time.Now().Add(time.Hour), false); n != 1 || err != nil {
				t.Errorf("AbortUploads = %d, %v; want 1", n, err)
			}
		})
	}
}

const layout = "blobs holds marks dead archive counters janitor"

// assume puts credentials that are limited to policy into the environment.
func assume(t *testing.T, server *testsvc.S3, policy string) {
	client := sts.New(sts.Options{BaseEndpoint: &server.Endpoint, Region: "us-east-1", Credentials: plainClient(server).Options().Credentials})
	out, err := client.AssumeRole(t.Context(), &sts.AssumeRoleInput{
		RoleArn: new("arn:aws:iam::000000000000:role/test"), RoleSessionName: new("test"), Policy: &policy,
	})
	must(t, err)
	t.Setenv("AWS_ACCESS_KEY_ID", *out.Credentials.AccessKeyId)
	t.Setenv("AWS_SECRET_ACCESS_KEY", *out.Credentials.SecretAccessKey)
	t.Setenv("AWS_SESSION_TOKEN", *out.Credentials.SessionToken)
}
