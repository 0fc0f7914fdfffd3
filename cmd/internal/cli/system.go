package cli

import (
	"context"
	"fmt"

	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/bus/transport"
)

// OpenSystem is OpenStore with the broker, if one is named. config may have a Cipher.
func (x Existing) OpenSystem(ctx context.Context, env *Env, config ops.Config) (_ *ops.System, err error) {
	config.Store, err = x.OpenStore(ctx, env)
	if err != nil {
		return nil, err
	}
	config.Transport = env.BrokerIfAny(ctx)
	return ops.New(config)
}

// BrokerIfAny opens the transport for a command that can do without. It returns
// nil if none is named, or after a warning if it cannot be opened.
func (e *Env) BrokerIfAny(ctx context.Context) transport.Transport {
	if e.Transport == "" {
		return nil
	}
	err := CheckExists(e.Transport)
	var broker transport.Transport
	if err == nil {
		broker, err = e.OpenTransport(ctx)
	}
	if err != nil {
		e.Err.Line("Going on without the broker: %s", fmt.Errorf("--transport: %w", err))
		return nil
	}
	return broker
}
