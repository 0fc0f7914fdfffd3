package main

import "testing"

func TestInboxBesideTheRelease(t *testing.T) {
	released, current, trial := startReleased(t), startCurrent(t), newTrial(t, "", false)
	for i, step := range []struct {
		by      *version
		id      string
		kind    Form
		handled int
	}{
		{released, "a", "Placed", 1},
		{current, "a", "Placed", 0},
		{current, "b", "Placed", 1},
		{released, "b", "Placed", 0},
		{current, "b", "Shipped", 1},
		{released, "b", "Shipped", 0},
		{current, "b", "Shipped", 0},
	} {
		reply := trial.call(step.by, "Offer", Request{Messages: []Message{{ID: step.id, To: billing, Form: step.kind}}})
		if reply.Count != step.handled {
			t.Errorf("step %d: the %s code handled %s %s %d times", i+1, step.by.name, step.kind, step.id, reply.Count)
		}
	}
}
