package azurequeue_test

import (
	"errors"
	"testing"

	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestRunRefusesOrder(t *testing.T) {
	nobody := testsvc.Address(testsvc.Port(t))
	c := Open(t, urlOf("AccountName=test;AccountKey=dGVzdA==;QueueEndpoint=http://"+nobody+"/test"))
	WantError(t, c.RunOrdered("orders", false), "cannot keep order", errors.ErrUnsupported)
}
