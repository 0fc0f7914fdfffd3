package main

import (
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"sync"
	"testing"

	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

func TestTheLinkOpensOnTheShopsFailures(t *testing.T) {
	var out clitest.Output
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	running.Go(func() { t.Log(run(ctx, &out)) })
	defer running.Wait()
	defer stop()
	clitest.Eventually(t, "the link", func() bool { return out.String() != "" })

	jar, _ := cookiejar.New(nil)
	browser := &http.Client{Jar: jar}
	for _, failure := range []string{"gateway timed out", "unknown currency", "nil map", "cross-reference", "never read"} {
		clitest.Eventually(t, failure, func() bool {
			response, err := browser.Get(strings.Fields(out.String())[1])
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			page, _ := io.ReadAll(response.Body)
			return strings.Contains(string(page), failure)
		})
	}
}
