package testsvc

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
)

var policyInDocs = regexp.MustCompile("(?s)\n### ([^\r\n]+)(?:[^#]|[^\n#]#)*?```json(.*?)```")

// DocumentedPolicy joins the IAM policies that a page has under some of its
// headings, for a store at prefix in bucket.
func DocumentedPolicy(t testing.TB, page, bucket, prefix string, headings ...string) string {
	t.Helper()
	documented := map[string]string{}
	for _, match := range policyInDocs.FindAllStringSubmatch(page, -1) {
		documented[match[1]] = strings.NewReplacer("BUCKET", bucket, "PREFIX", prefix).Replace(match[2])
	}
	type policy struct {
		Version   string
		Statement []json.RawMessage
	}
	var joined policy
	for _, heading := range headings {
		var one policy
		if err := json.Unmarshal([]byte(documented[heading]), &one); err != nil {
			t.Fatalf("the policy under %q: %v", heading, err)
		}
		joined.Version = one.Version
		joined.Statement = append(joined.Statement, one.Statement...)
	}
	text, err := json.Marshal(joined)
	must(t, err)
	return string(text)
}
