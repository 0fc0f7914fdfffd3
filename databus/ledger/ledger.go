// Package ledger has the records that claimbus keeps in the blob store, as
// packages deadletter, janitor and bustest show them.
package ledger

import "github.com/claimbus/claimbus/internal/ledger"

// Letter describes a message that an endpoint gave up on: its ID, Type, Queue,
// Topic, State, Time, Reason, Error, Attempts, Failures, Stack, Host and TraceID.
type Letter = ledger.Letter

// Failure is one failed attempt, with its Time, Attempt and Error.
type Failure = ledger.Failure

// State says what may be done with a dead letter.
type State = ledger.State

// The states of a dead letter.
const (
	Dead = ledger.Dead
	// Review is for a message that looped or killed its process. No rule or
	// bulk replay touches it.
	Review = ledger.Review
)

// Holder is an endpoint or an outbox for which blobs are kept, such as "queue.billing".
type Holder = ledger.Holder
