package main

import (
	"context"

	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/codec/encrypt"
)

type keysCommands struct {
	New     keysNewCommand     `cmd:"" help:"Make the keyset that --keyset names."`
	List    keysListCommand    `cmd:"" help:"List the keys' IDs, and which one encrypts."`
	Add     keysAddCommand     `cmd:"" help:"Add a key that only decrypts: the first stage of a rotation."`
	Promote keysPromoteCommand `cmd:"" help:"Encrypt with a key that every process has: the second stage."`
	Remove  keysRemoveCommand  `cmd:"" help:"Remove a key that no stored data needs."`
}

func (*keysCommands) Help() string {
	return `Deploy the file everywhere after each stage, before the next.

Examples:

    claimbus keys new --keyset claimbus.keys
    claimbus keys add --keyset claimbus.keys
    claimbus keys promote ID --keyset claimbus.keys`
}

var errNoKeyset = cli.Usagef("name the keyset's file with --keyset")

type keysNewCommand struct{}

func (keysNewCommand) Run(env *cli.Env) error {
	if env.Keyset == "" {
		return errNoKeyset
	}
	return saveKeys(env, encrypt.Generate())
}

type keysListCommand struct{}

func (keysListCommand) Run(env *cli.Env) error {
	keys, err := loadKeys(env)
	if err == nil {
		printKeys(env, keys)
	}
	return err
}

type keysAddCommand struct{}

func (keysAddCommand) Run(env *cli.Env) error {
	keys, err := loadKeys(env)
	if err != nil {
		return err
	}
	keys, _ = keys.Add()
	return saveKeys(env, keys)
}

type keysPromoteCommand struct {
	ID string `arg:"" help:"As keys list shows it."`
}

func (c *keysPromoteCommand) Run(env *cli.Env) error {
	keys, err := loadKeys(env)
	if err != nil {
		return err
	}
	keys, err = keys.Promote(c.ID)
	if err != nil {
		return err
	}
	return saveKeys(env, keys)
}

type keysRemoveCommand struct {
	ID string `arg:"" help:"As keys list shows it."`
	cli.Consent
}

func (c *keysRemoveCommand) Run(ctx context.Context, env *cli.Env) error {
	keys, err := loadKeys(env)
	if err != nil {
		return err
	}
	keys, err = keys.Remove(c.ID)
	if err != nil {
		return err
	}
	env.Err.Line("Without the key %s, no message, blob or dead letter that it encrypted can be read.", c.ID)
	if c.DryRun {
		return nil
	}
	if err := c.Confirm(ctx, "Remove it?"); err != nil {
		return err
	}
	return saveKeys(env, keys)
}

func loadKeys(env *cli.Env) (*encrypt.Keyset, error) {
	cipher, err := env.Cipher()
	keys, named := cipher.(*encrypt.Keyset)
	if err == nil && !named {
		err = errNoKeyset
	}
	return keys, err
}

func saveKeys(env *cli.Env, keys *encrypt.Keyset) error {
	if err := keys.Save(env.Keyset); err != nil {
		return err
	}
	printKeys(env, keys)
	return nil
}

type listedKey struct {
	ID       string `json:"id"`
	Encrypts bool   `json:"encrypts"`
}

func printKeys(env *cli.Env, keys *encrypt.Keyset) {
	table := env.Out.Table("KEY", "ENCRYPTS")
	for _, id := range keys.IDs() {
		if key := (listedKey{id, id == keys.Primary()}); env.JSON {
			env.Out.JSON(key)
		} else {
			table.Row(key.ID, key.Encrypts)
		}
	}
	table.Flush()
}
