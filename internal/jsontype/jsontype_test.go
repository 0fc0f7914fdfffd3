package jsontype_test

import (
	"encoding/json"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/claimbus/claimbus/internal/jsontype"
)

type Part struct {
	Name  string `json:"name,omitempty"`
	Count int8
}

type whole struct {
	*Part
	Zero    Part `json:",omitzero"`
	Parts   []Part
	Numbers []bool `json:",omitempty"`
	Bytes   []byte
	ByName  map[string]*Part
	Skipped string `json:"-"`
}

// A send is refused by this measure, so it must never be too high.
func TestAMeasureIsALowerBoundThatIsNotFarOff(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v := rapid.Make[whole]().Draw(t, "value")
		text, err := json.Marshal(v)
		size, measureErr := jsontype.Measure(v, math.MaxInt64)
		if err := errors.Join(err, measureErr); err != nil {
			t.Fatal(err)
		}
		if actual := int64(len(text)); size.Total() > actual || size.Total() < actual/6 {
			t.Fatalf("measured %d bytes for %s", size.Total(), text)
		}
	})
}

func TestCheckingAMessageThatMatchesAllocatesNothing(t *testing.T) {
	type event struct {
		At      time.Time
		OrderID string
	}
	v, body := new(event), []byte(` { "orderId":"A-7"}`)
	allocations := testing.AllocsPerRun(100, func() {
		target, err := jsontype.TargetOf(v)
		if err != nil || target.Check(body) != nil {
			t.Fatal("it does not match")
		}
	})
	if allocations > 0 {
		t.Fatalf("%v allocations", allocations)
	}
}

type blob struct{ data *[]byte }

func (b blob) IsZero() bool { return b.data == nil }
func (blob) Size() int64    { return 0 }

type ownWriter struct{}

func (*ownWriter) MarshalJSONTo(enc *jsontext.Encoder) error { return enc.WriteToken(jsontext.Null) }

// An encoder leaves its hooks out for a value that is not special.
func TestAMeasureFindsWhatNeedsAHook(t *testing.T) {
	type attached struct {
		File blob `json:",omitzero"`
	}
	for _, c := range []struct {
		value   any
		special bool
	}{
		{whole{Parts: []Part{{Name: "a"}}}, false},
		{map[string]any{"at": time.Now(), "count": 1.5}, false},
		{attached{}, false},
		{attached{blob{new([]byte)}}, true},
		{struct {
			File blob `json:",omitempty"`
		}{}, true},
		{[]any{map[string]*blob{"file": {}}}, true},
		{[]any{json.Number("1")}, true},
		{[]json.Number{"1"}, true},
		{[]ownWriter{{}}, true},
	} {
		size, err := jsontype.Measure(c.value, math.MaxInt64)
		if err != nil || size.Special != c.special {
			t.Errorf("%#v: special is %v, %v", c.value, size.Special, err)
		}
	}
}
