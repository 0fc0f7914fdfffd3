package days

import (
	"testing"
)

func TestParse(t *testing.T) {
	for text, hours := range map[string]float64{"0": 0, "120m": 2, "14d": 336, "1.5d": 36, "1d12h": 36, "36500d": 876000} {
		if got, err := Parse(text); err != nil || got.Hours() != hours {
			t.Errorf("Parse(%q) = %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "d", "14", "-1d", "-1h", "1d-1h", "1h1d", "1d1d", "1 d", "2days", "36501d", "999999999999d"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v", text, got)
		}
	}
}
