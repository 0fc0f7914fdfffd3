package dotnet

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/bus/internal/foreign"
)

var (
	timeType     = reflect.TypeFor[time.Time]()
	durationType = reflect.TypeFor[time.Duration]()

	// microsoftDate is the older form of a time: Unix milliseconds, and the
	// sender's zone, which does not change the instant.
	microsoftDate = regexp.MustCompile(`^/Date\((-?\d{1,15})(?:[+-]\d{4})?\)/$`)
	// timeSpan is a sign, days, hours, minutes and seconds.
	timeSpan = regexp.MustCompile(`^(-?)(?:(\d{1,8})\.)?(\d\d):(\d\d):(\d\d(?:\.\d{1,7})?)$`)
	// wholeDecimal is a decimal such as 12.00, which an integer can hold.
	wholeDecimal = regexp.MustCompile(`^(-?\d+)\.0+$`)
)

// convertScalar returns a value that is neither an object nor an array in the
// form that t decodes.
func convertScalar(value jsontext.Value, t reflect.Type, zone *time.Location) jsontext.Value {
	switch {
	case t == timeType:
		if parsed, ok := ParseTime(foreign.Text(value), zone); ok {
			return strconv.AppendQuote(nil, formatTime(parsed))
		}
	case t == durationType:
		if parsed, ok := parseTimeSpan(foreign.Text(value)); ok {
			return strconv.AppendInt(nil, int64(parsed), 10)
		}
	case reflect.Int <= t.Kind() && t.Kind() <= reflect.Float64: // MassTransit quotes a decimal, and Newtonsoft writes 3 as 3.0
		number := jsontext.Value(wholeDecimal.ReplaceAllString(foreign.Text(value), "$1"))
		if number.Kind() == '0' && number.IsValid() {
			return number
		}
	}
	return value
}

// ParseTime reads a DateTime, a DateTimeOffset or a DateOnly. One with no zone
// of its own is in zone, or in UTC if that is nil.
func ParseTime(text string, zone *time.Location) (time.Time, bool) {
	if t, ok := foreign.ParseTime(text); ok {
		return t, true
	}
	if match := microsoftDate.FindStringSubmatch(text); match != nil {
		millis, err := strconv.ParseInt(match[1], 10, 64)
		return time.UnixMilli(millis).UTC(), err == nil
	}
	for _, layout := range []string{"2006-01-02T15:04:05", time.DateTime, time.DateOnly} {
		t, err := time.Parse(layout, text)
		if err != nil {
			continue
		}
		if t.IsZero() { // .NET's unset time is Go's too, in any zone
			return t, true
		}
		t, err = time.ParseInLocation(layout, text, cmp.Or(zone, time.UTC))
		return t, err == nil
	}
	return time.Time{}, false
}

func formatTime(t time.Time) string {
	if _, offset := t.Zone(); offset%60 != 0 { // a zone's early years, which RFC 3339 cannot write
		t = t.UTC()
	}
	return t.Format(time.RFC3339Nano)
}

// parseTimeSpan reports false also for a span that a Duration cannot hold.
func parseTimeSpan(text string) (time.Duration, bool) {
	match := timeSpan.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	sign, hours, minutes, seconds := match[1], match[3], match[4], match[5]
	days, _ := strconv.Atoi(match[2]) // zero if there are none
	span, err := time.ParseDuration(fmt.Sprintf("%s%dh%sh%sm%ss", sign, int64(days)*24, hours, minutes, seconds))
	return span, err == nil
}
