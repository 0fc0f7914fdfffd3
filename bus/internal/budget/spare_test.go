package budget

import (
	"testing"
	"testing/synctest"
)

func TestASpareKeepsToItsPartAndToHalfOfTheBudget(t *testing.T) {
	b := New(1000)
	spare, other := b.Spare(4), b.Spare(4)
	first, second, third := spare.Loan(), spare.Loan(), other.Loan()
	if !first.TryGrow(200) || second.TryGrow(51) || !second.TryGrow(50) {
		t.Fatal("loans do not start just up to a quarter")
	}
	if !first.TryGrow(400) || first.TryGrow(451) || third.TryGrow(51) {
		t.Fatal("loans do not grow just up to a half")
	}
	first.Release()
	first.Release()
	if spare.Lent() != 50 || !third.TryGrow(250) {
		t.Fatalf("%d bytes are lent after a release", spare.Lent())
	}
}

func TestLoansDelayAnAccountButCannotStopIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(1000)
		account, spare := b.Account(), b.Spare(4)
		loan, late := spare.Loan(), spare.Loan()
		loan.TryGrow(200)
		whole, granted := hold(t, account, 1000)
		if !granted.Load() {
			t.Fatal("an idle account waits for a loan")
		}
		whole.Release()

		hold(t, account, 100)
		_, granted = hold(t, account, 800)
		if granted.Load() || late.TryGrow(1) {
			t.Fatal("the budget is exceeded, or a loan overtook a reservation")
		}
		loan.Release()
		synctest.Wait()
		if !granted.Load() {
			t.Fatal("the loan's memory did not reach the reservation")
		}
	})
}
