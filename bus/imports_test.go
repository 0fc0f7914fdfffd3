package bus_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// A program links only the drivers that it imports.
func TestImportsRunOneWay(t *testing.T) {
	const clouds = `aws-sdk|smithy|/Azure/|modernc|jackc|^database/sql$|/sftp|/ftp|opentelemetry|tink`
	for packages, forbidden := range map[string]string{
		"./codec":     clouds + `|claimbus/claimbus/(bus|databus|blobstore)`,
		"./blobstore": clouds + `|claimbus/claimbus/(bus|databus|codec)`,
		"./databus ./internal/ledger ./databus/janitor": clouds + `|claimbus/claimbus/bus`,
		"./bus": clouds + `|amqp`,
		"./bus ./bus/rabbitmq ./blobstore/filestore": clouds,
	} {
		list := exec.Command("go", append([]string{"list", "-deps"}, strings.Fields(packages)...)...)
		list.Dir = ".."
		deps, err := list.Output()
		if err != nil {
			t.Fatal(packages, err)
		}
		if found := regexp.MustCompile(`(?m)^.*(` + forbidden + `).*$`).Find(deps); found != nil {
			t.Errorf("%v imports %s", packages, found)
		}
	}
}
