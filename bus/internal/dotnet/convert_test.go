package dotnet_test

import (
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/internal/dotnet"
	"github.com/claimbus/claimbus/bus/internal/foreign"
)

type Audit struct{ Created time.Time }

type everything struct {
	*Audit
	At      time.Time
	Due     *time.Time `json:"due_at"`
	Times   map[string][]time.Time
	Wait    time.Duration
	Price   float64
	Count   int
	Quoted  int `json:",string"`
	Exact   json.Number
	Note    string
	Any     any
	Raw     json.RawMessage
	Bytes   []byte
	Stock   map[string]int
	Next    *everything
	Ignored time.Time `json:"-"`
}

func convert(message string, zone *time.Location) (string, error) {
	c := dotnet.Converter{Zone: zone, MaxSize: 1 << 20}
	out, err := c.Convert([]byte(message), reflect.TypeFor[*everything]())
	return string(out), err
}

func TestValuesAreRewrittenByTheirGoType(t *testing.T) {
	for message, want := range map[string]string{
		`{"at":"2020-03-04T05:06:07.1234567"}`:                                          `{"at":"2020-03-04T05:06:07.1234567Z"}`,
		`{"At":"2020-03-04T05:06:07\u002B02:00"}`:                                       `{"At":"2020-03-04T05:06:07+02:00"}`,
		`{"Created":"2020-03-04", "due_at":"\/Date(1000+0100)\/"}`:                      `{"Created":"2020-03-04T00:00:00Z","due_at":"1970-01-01T00:00:01Z"}`,
		`{"Next":{"Times":{"a":["2020-03-04T05:06:07"]}}}`:                              `{"Next":{"Times":{"a":["2020-03-04T05:06:07Z"]}}}`,
		`{"At":"2020-03-04 05:06:07","Created":"2020-03-04T05:06:07+0100","Count":3.0}`: `{"At":"2020-03-04T05:06:07Z","Created":"2020-03-04T05:06:07+01:00","Count":3}`,
		`{"Wait":"00:00:01.5"}`:                                                         `{"Wait":1500000000}`,
		`{"Wait":"-1.01:00:00"}`:                                                        `{"Wait":-90000000000000}`,
		`{"Price":"12.50","Count":"-3.00"}`:                                             `{"Price":12.50,"Count":-3}`,
		`{"Bytes":{"$type":"System.Byte[], mscorlib","$value":"aGk="}}`:                 `{"Bytes":"aGk="}`,
		`{"Stock":{"$type":"Dictionary","a":1}}`:                                        `{"Stock":{"a":1}}`,
		`{"Times":{"a":{"$type":"List","$values":["2020-03-04"]}}}`:                     `{"Times":{"a":["2020-03-04T00:00:00Z"]}}`,
	} {
		got, err := convert(message, nil)
		if err != nil || got != want {
			t.Errorf("%s became %s, %v", message, got, err)
		}
		if err := json.Unmarshal([]byte(got), new(everything)); err != nil {
			t.Errorf("%s: %v", got, err)
		}
	}
}

func TestWhatIsNotRewritten(t *testing.T) {
	for _, message := range []string{
		`{"Note":"2020-03-04T05:06:07","Any":"2020-03-04T05:06:07","Raw":{"At": "2020-03-04"},"Ignored":"2020-03-04","Other":"2020-03-04"}`,
		`{"Quoted":"7","Exact":"12.50","Wait":5,"Price":1e3,"At":null}`,
		// These are the decoder's to refuse.
		`{"At":"04/03/2020","Price":"1,5","Count":"7,\"Note\":\"x\"","Wait":"10675199.02:48:05.4775807"}`,
		`{"Price":"NaN","Count":"","Note":{"a":[]},"Stock":[1]}`,
	} {
		if got, err := convert(message, nil); err != nil || got != message {
			t.Errorf("%s became %s, %v", message, got, err)
		}
	}
}

func TestTheZoneIsOnlyForTimesWithoutOne(t *testing.T) {
	got, err := convert(`{"At":"2020-03-04T05:06:07","due_at":"2020-03-04T05:06:07Z","Created":"0001-01-01T00:00:00"}`, time.FixedZone("", 3600))
	if want := `{"At":"2020-03-04T05:06:07+01:00","due_at":"2020-03-04T05:06:07Z","Created":"0001-01-01T00:00:00Z"}`; err != nil || got != want {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestLimits(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat(`{"Next":`, depth) + "null" + strings.Repeat("}", depth) }
	if _, err := convert(nested(128), nil); err != nil {
		t.Error(err)
	}
	if _, err := convert(nested(129), nil); err == nil || !strings.Contains(err.Error(), "128 deep") || len(err.Error()) > 200 {
		t.Errorf("too deep: %v", err)
	}
	if _, err := convert(`{"Note":"`+strings.Repeat("a", 1<<20)+`"}`, nil); !errors.Is(err, foreign.ErrTooLarge) {
		t.Errorf("too large: %v", err)
	}
}

// Conversion only lets more messages be read: it changes none that could be.
func FuzzConvertKeepsWhatAlreadyDecodes(f *testing.F) {
	f.Add(`{"At":"2020-03-04T05:06:07Z","Note":"2020-03-04","Next":{"Count":1,"Times":{"a":[null]}},"Any":[{"a":1}],"Raw":{ }}`)
	f.Add(` {"price":"1.0","Wait":"1.00:00:00","bytes":"aGk=","Stock":{"a":1,"a":2},"Quoted":"1"} `)
	f.Fuzz(func(t *testing.T, message string) {
		if !foreign.IsJSON([]byte(message)) || len(message) > 1<<10 || strings.Count(message, "{") > 128 {
			return
		}
		converted, err := convert(message, nil)
		if err != nil || !json.Valid([]byte(converted)) {
			t.Fatalf("became %s, %v", converted, err)
		}
		var before, after everything
		if strings.Contains(message, "$") || json.Unmarshal([]byte(message), &before) != nil {
			return
		}
		if err := json.Unmarshal([]byte(converted), &after); err != nil {
			t.Fatalf("became %s: %v", converted, err)
		}
		want, _ := json.Marshal(before) // which compares times by what they say
		got, _ := json.Marshal(after)
		if string(got) != string(want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}
