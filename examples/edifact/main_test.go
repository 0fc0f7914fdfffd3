package main

import (
	"strings"
	"testing"
)

func TestThousandsOfPropertiesCostOneUpload(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil || !strings.HasSuffix(out.String(), "Uploads: 1\nReceived PO-1001, identical: true\n") {
		t.Errorf("got %v:\n%s", err, &out)
	}
}
