package budget

// spareLoans is how many loans a Spare has out at most. Each stands for a call
// to the store, and so many hide the round trip to a distant one.
const spareLoans = 64

// Spare lends memory that the accounts are not using, for work that is only done
// early if there is room. It never waits, and leaves half of the budget alone.
type Spare struct {
	budget *Budget
	most   int64

	// Guarded by budget.mu.
	used  int64
	loans int
}

// Spare returns a Spare that starts no loan which would take it past one of so
// many equal parts of the budget.
func (b *Budget) Spare(parts int64) *Spare { return &Spare{budget: b, most: b.limit / parts} }

// Most is the largest loan that can be started.
func (s *Spare) Most() int64 { return s.most }

// Lent is the size of all the loans.
func (s *Spare) Lent() int64 {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	return s.used
}

// Loan is the memory of one piece of early work. It is not safe for concurrent use.
type Loan struct {
	spare *Spare
	bytes int64
}

// Loan returns a loan of no bytes yet.
func (s *Spare) Loan() Loan { return Loan{spare: s} }

// Bytes is the size of the loan.
func (l *Loan) Bytes() int64 { return l.bytes }

// TryGrow reports whether the loan now has total bytes. One that has begun may
// grow past the Spare's part, so that its work is not wasted.
func (l *Loan) TryGrow(total int64) bool {
	more := total - l.bytes
	if more <= 0 {
		return true
	}
	s, b := l.spare, l.spare.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.blocked) > 0 || more > b.limit/2-b.used {
		return false
	}
	if l.bytes == 0 {
		if s.loans == spareLoans || more > s.most-s.used {
			return false
		}
		s.loans++
	}
	b.used += more
	s.used += more
	l.bytes = total
	return true
}

// Release gives the loan's bytes back. It may be called again.
func (l *Loan) Release() {
	if l.bytes == 0 {
		return
	}
	s, b := l.spare, l.spare.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= l.bytes
	s.used -= l.bytes
	s.loans--
	l.bytes = 0
	b.serveBlocked()
}
