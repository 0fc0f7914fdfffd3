package send

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// Other software does not wait out the rest of a delay, so for its queues the
// broker must keep all of it.

// CheckWholeDelay returns an error if the broker would deliver before d is over.
func (r *Route) CheckWholeDelay(d time.Duration) error {
	s := r.sender
	if s.caps.DelayNeedsReceiver {
		return errors.New("the broker can delay messages only for claimbus's own endpoints")
	}
	if d > s.caps.MaxDelay {
		return fmt.Errorf("the broker's longest delay is %v", s.caps.MaxDelay)
	}
	if stepper, ok := s.Transport.(transport.DelayStepper); ok && !slices.Contains(stepper.DelaySteps(), d) {
		return fmt.Errorf("the broker keeps only the delays %v", stepper.DelaySteps())
	}
	return nil
}

// wholeDelay rounds what is left of a delay up to one that the broker keeps.
func (r *Route) wholeDelay(left time.Duration) time.Duration {
	if stepper, ok := r.sender.Transport.(transport.DelayStepper); ok && left > 0 {
		for _, step := range stepper.DelaySteps() {
			if step >= left {
				return step
			}
		}
	}
	return (left + time.Second - 1).Truncate(time.Second)
}
