package main

import (
	"context"
	"strings"
	"testing"
	"time"
)

func TestRun(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	var out strings.Builder
	if err := run(ctx, &out); err != nil {
		t.Fatal(err)
	}
	const want = `order 1, 2 lamps for A: confirmed
order 2, 3 lamps for B: cancelled, payment declined
order 3, 50 lamps for A: cancelled, out of stock
8 of 10 lamps are left, and A has 60 of 100
`
	if out.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &out, want)
	}
}
