// Package sim tests the lifetime rules by running the real bus, dead-letter
// tools and janitor for weeks on a fake clock, against a hostile broker and
// store. It has only tests.
//
// The broker either settles each message, or has offsets as Kafka does; offsets_test.go
// has that one, with the right and the wrong ways to count its ready messages.
//
// A seed fixes a run's settings and its stream of random choices. Goroutine
// order and the bus's own jitter are not seeded, so a failing seed may need
// several runs to fail again:
//
//	CLAIMBUS_TEST_FULL=1 go test ./internal/testrig/sim -run 'TestSeeds/^123$' -count 50
//
// All goroutines share one clock, so skew is put in where clocks meet: each
// janitor has its own idea of now, and reads each mark as if its writer's clock
// were off. The hours in holds and folders are not skewed.
package sim
