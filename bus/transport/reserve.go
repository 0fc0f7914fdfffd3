package transport

import "context"

type reserveKey struct{}

// WithReserve returns the context for a [Resolver], in which [Reserve] calls reserve.
func WithReserve(ctx context.Context, reserve func(ctx context.Context, total int64) error) context.Context {
	return context.WithValue(ctx, reserveKey{}, reserve)
}

// Reserve waits until the message that a [Resolver] is resolving may take total
// bytes of memory. Calls for one message must not overlap.
func Reserve(ctx context.Context, total int64) error {
	if reserve, ok := ctx.Value(reserveKey{}).(func(context.Context, int64) error); ok {
		return reserve(ctx, total)
	}
	return nil
}
