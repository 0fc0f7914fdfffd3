package main

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

func TestTheConsoleNeedsItsTokenAndIsReadOnly(t *testing.T) {
	shell := clitest.NewShell(t)
	served := shell.Start(shell.Command("console", "--listen", "127.0.0.1:0", "--allow-empty"))
	var link []string
	clitest.Eventually(t, "the link", func() bool {
		link = regexp.MustCompile(`(http://\S+/)\?token=(\w+)\n`).FindStringSubmatch(served.Out.String())
		return link != nil
	})
	for _, c := range []struct {
		method, page, token string
		want                int
	}{
		{"GET", "", "", 401}, {"GET", "metrics", "wrong", 401}, {"GET", "", link[2], 200}, {"GET", "metrics", link[2], 200}, {"POST", "propose", link[2], 403},
	} {
		request, _ := http.NewRequestWithContext(t.Context(), c.method, link[1]+c.page, strings.NewReader(""))
		request.Header.Set("Authorization", "Bearer "+c.token)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != c.want {
			t.Errorf("%+v: got %d", c, response.StatusCode)
		}
	}
	served.Signal(os.Interrupt).Exits(0)
}

func TestTheConsoleLeavesLoopbackOnlyWithALogin(t *testing.T) {
	shell := clitest.NewShell(t)
	shell.Run(2, "console", "--listen", ":0").Says("other machines can reach")
	shell.Run(2, "console", "--proxy-header", "X-User").Says("--proxy-from")
	shell.Run(2, "console", "--login", "on-call:hunter").Says("12 characters").Omits("hunter")
}
