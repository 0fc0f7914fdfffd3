package blobstore_test

import (
	"mime"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
)

func TestAttachment(t *testing.T) {
	for name, want := range map[string]string{
		"Q1; größe 日本 100%.pdf":             "Q1; größe 日本 100%.pdf",
		"a\"\r\nSet-Cookie: x\x00":          "a___Set-Cookie_ x_",
		`../..\etc/passwd`:                  "_.._etc_passwd",
		"photo\u202egpj.exe":                "photo_gpj.exe",
		"bad\xff":                           "bad_",
		" .. ":                              "download",
		strings.Repeat("日", 1000) + ".docx": strings.Repeat("日", 65) + ".docx",
	} {
		header := blobstore.Attachment(name)
		kind, params, err := mime.ParseMediaType(header)
		if err != nil || kind != "attachment" || len(params) != 1 || params["filename"] != want ||
			strings.ContainsFunc(header, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("%.40q gives %q (%v), want the name %q", name, header, err, want)
		}
	}
}
