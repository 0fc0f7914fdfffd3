package console

import (
	"fmt"
	"html/template"
	"reflect"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/claimbus/claimbus/bus/console/internal/index"
	"github.com/claimbus/claimbus/bus/ops"
)

// formats are the templates' functions. None returns markup, so all is escaped.
var formats = template.FuncMap{
	"number":   number,
	"count":    count,
	"bytes":    byteSize,
	"ago":      ago,
	"utc":      utc,
	"rate":     rate,
	"rates":    rates,
	"sentence": sentence,
	"clip":     clip,
	"holder":   ops.DescribeHolder,
	"advice":   func(reason string) string { return advice[reason] },
	"list":     func(values ...any) []any { return values },
}

// number takes any signed integer. A negative one is a count that nobody knows.
func number(n any) string {
	value := reflect.ValueOf(n).Int()
	if value < 0 {
		return "unknown"
	}
	return humanize.Comma(value)
}

// count is a number with its noun, such as "1 letter" or "1,200 letters".
func count(n any, noun string) string {
	if number(n) != "1" {
		noun += "s"
	}
	return number(n) + " " + noun
}

func byteSize(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func ago(t time.Time) string {
	if time.Since(t).Abs() < 5*time.Second {
		return "just now"
	}
	return humanize.Time(t)
}

func utc(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04:05 UTC") }

// rate shows a dash for zero, which an instance also reports until it has measured one.
func rate(perSecond float64) string {
	if perSecond == 0 {
		return "–"
	}
	if perSecond < 1 {
		return humanize.FtoaWithDigits(max(perSecond*60, 0.1), 1) + "/min"
	}
	return humanize.CommafWithDigits(perSecond, 1) + "/s"
}

func rates(q ops.Queue) (both struct{ Handled, Failed float64 }) {
	both.Handled, both.Failed = q.Rate()
	return both
}

// sentence gives an error or a phrase a capital and a full stop.
func sentence(phrase any) string {
	text := clip(2000, fmt.Sprint(phrase))
	if text == "" {
		return ""
	}
	first, size := utf8.DecodeRuneInString(text)
	return string(unicode.ToUpper(first)) + strings.TrimSuffix(text[size:], ".") + "."
}

func clip(size int, text string) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "…"
}

// advice says what to do about a letter, by its reason.
var advice = map[string]string{
	"attempts-exhausted": "The handler failed on every attempt, or there is none for the type. Fix or deploy it, and replay.",
	"permanent":          "The handler said that a retry would not help. Fix the cause or edit the message, and replay; or archive it.",
	"undecodable":        "The body does not fit the handler's type. Edit it, or deploy a handler that reads it, and replay.",
	"unhandled":          "No handler takes this event. If it is wanted, add a handler or an alias, and replay.",
	"unavailable":        "Something that the handler needs was down for too long. Replay once it is back.",
	"unreadable":         "No instance had the encryption key, or a new enough release. Deploy it, and replay.",
	"blob-not-found":     "The blob is not in the endpoint's store. Check that the sender uses the same store. If the blob is gone, the sender must send again.",
	"corrupt":            "The message or its blob was cut or altered. Restore the blob and replay, or have the sender send again.",
	"unsendable":         "It failed, and the broker refused the retry. Fix the handler or the broker's limit, and replay.",
	"outlasts-its-lease": "Its handler kept losing the lease. Raise the broker's limit on a handler's time, or split the work, before you replay it.",
	"crashing":           "Its process died again and again while handling it. Look for an out-of-memory kill before you replay it.",
	"looping":            "Something kept putting it back on the queue. Find the shovel, redrive or script that did before you replay it.",
	index.Unopened:       "The console cannot read this letter.",
}
