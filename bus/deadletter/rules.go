package deadletter

import (
	"context"
	"slices"
	"time"

	"github.com/claimbus/claimbus/internal/ledger"
)

// Rules say which dead letters are known to be harmless. See [ParseRules].
type Rules struct{ rules []rule }

type rule struct {
	name   string
	filter Filter
	keep   time.Duration
}

// RulesResult counts what [Box.Apply] archived.
type RulesResult struct {
	Result
	Rules []RuleCount `json:"rules"` // in the file's order
}

// RuleCount is how many letters one rule archived.
type RuleCount struct {
	Name     string `json:"name"`
	Archived int    `json:"archived"`
}

// Apply archives each dead letter by the first rule that matches it. It never
// touches one in state ledger.Review.
func (b *Box) Apply(ctx context.Context, rules Rules, o Options) (result RulesResult, err error) {
	now := time.Now()
	match := func(l Letter) int {
		return slices.IndexFunc(rules.rules, func(r rule) bool { return r.filter.matches(l, now) })
	}
	result.Rules = make([]RuleCount, len(rules.rules))
	for i, r := range rules.rules {
		result.Rules[i].Name = r.name
	}
	each := o.Each
	o.Each = func(l Letter, err error) {
		if err == nil {
			result.Rules[match(l)].Archived++
		}
		if each != nil {
			each(l, err)
		}
	}
	letters := only(b.List(ctx, Filter{State: ledger.Dead}), func(l Letter) bool { return match(l) >= 0 })
	result.Result, err = b.change(ctx, o.action(ledger.Archived, "by the rules"), letters, o, func(ctx context.Context, l Letter) error {
		return b.archive(ctx, l, rules.rules[match(l)].keep)
	})
	return result, err
}
