package jsontype_test

import (
	"encoding/json"
	"errors"
	"math"
	"testing"
	"time"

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
