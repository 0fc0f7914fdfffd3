package console_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// startBrowser starts a Chromium that can reach nothing but loopback.
func startBrowser(t *testing.T) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testsvc.Chromium(t)), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.WSURLReadTimeout(2*time.Minute), chromedp.WindowSize(1280, 900))
	allocator, stopAllocator := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stopAllocator)
	browser, stopBrowser := chromedp.NewContext(allocator)
	t.Cleanup(stopBrowser)
	check(t, chromedp.Do(browser, chromedp.Navigate("about:blank")))
	return browser
}

// tab is a browser on a system's console. Each step waits for what it needs.
type tab struct {
	*system
	browser context.Context
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	ctx, cancel := context.WithTimeout(b.browser, time.Minute)
	defer cancel()
	check(b, chromedp.Do(ctx, steps...))
}

func (b tab) open(page string) { b.Helper(); b.do(chromedp.Navigate(b.url + page)) }

// until waits for a script to be true. It fails while a page loads, and is tried again.
func (b tab) until(script string) {
	b.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if holds, _ := chromedp.Run(b.browser, chromedp.Evaluate[bool](`document.readyState == "complete" && Boolean(`+script+`)`)); holds {
			return
		}
	}
	text, _ := chromedp.Run(b.browser, chromedp.Evaluate[string](`document.body.innerText`))
	b.Fatalf("never true: %s\n%s", script, text)
}

func (b tab) sees(texts ...string) {
	b.Helper()
	for _, text := range texts {
		b.until(fmt.Sprintf(`document.body.innerText.includes(%q)`, text))
	}
}

// click finds and clicks in one script, so that no live update comes between.
func (b tab) click(selector string) {
	b.Helper()
	b.until(fmt.Sprintf(`document.querySelector(%q)?.checkVisibility()`, selector))
	_, err := chromedp.Run(b.browser, chromedp.Evaluate[bool](fmt.Sprintf(`(setTimeout(() => document.querySelector(%q).click()), true)`, selector)))
	check(b, err)
}

// replace changes text in a form's field.
func (b tab) replace(field, old, with string) {
	b.Helper()
	b.until(fmt.Sprintf(`(f => f.value.includes(%q) && (f.value = f.value.replace(%[1]q, %q)))(document.querySelector("[name=%s]"))`, old, with, field))
}

// TestInABrowser has all the browser's tests, so that they share one Chromium.
func TestInABrowser(t *testing.T) {
	browser := startBrowser(t)
	for name, test := range map[string]func(tab){
		"replay one": replayOne, "archive a selection": archiveASelection, "discard all that match": discardAllThatMatch,
		"edit and replay": editAndReplay, "stop a replay": stopAReplay, "a viewer is refused": aViewerIsRefused,
		"another site is refused": anotherSiteIsRefused, "markup stays text": markupStaysText,
	} {
		t.Run(strings.ReplaceAll(name, " ", "_"), func(t *testing.T) { test(tab{newSystem(t), browser}) })
	}
}
