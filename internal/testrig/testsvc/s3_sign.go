package testsvc

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strings"
	"time"
)

const s3Region = "us-east-1"

// sign adds Signature Version 4 to a request with no body and no query. The
// SDK would do it, but would then be linked into every test binary.
func (s *S3) sign(request *http.Request) {
	const signed = "host;x-amz-content-sha256;x-amz-date"
	now, noBody := time.Now().UTC().Format("20060102T150405Z"), fmt.Sprintf("%x", sha256.Sum256(nil))
	request.Header.Set("X-Amz-Date", now)
	request.Header.Set("X-Amz-Content-Sha256", noBody)
	canonical := strings.Join([]string{
		request.Method, request.URL.Path, "",
		"host:" + request.URL.Host, "x-amz-content-sha256:" + noBody, "x-amz-date:" + now, "",
		signed, noBody,
	}, "\n")

	scope, key := now[:8]+"/"+s3Region+"/s3/aws4_request", []byte("AWS4"+s.SecretKey)
	for step := range strings.SplitSeq(scope, "/") {
		key = hmacSHA256(key, step)
	}
	signature := hmacSHA256(key, fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", now, scope, sha256.Sum256([]byte(canonical))))
	request.Header.Set("Authorization",
		fmt.Sprintf("AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%x", s.AccessKey, scope, signed, signature))
}

func hmacSHA256(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
