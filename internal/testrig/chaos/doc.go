// Package chaos is the fault harness. It has only tests, which run their own
// binary again as producers, consumers and a janitor, injure those and their
// servers, and compare what each process wrote down. Among the queues, one is
// packed, and one is packed and ordered.
//
//	go test ./internal/testrig/chaos                      a short round on the default rigs
//	go test ./internal/testrig/chaos -v -timeout 2h -run TestFaults -full -seed 1
//	go test ./internal/testrig/chaos -v -run TestFaults/SQLite -messages 20000 -faults 12
//	go test ./internal/testrig/chaos -v -timeout 1h -run TestSoak -soak 20m
//
// A seed fixes the messages and the faults, but not how processes interleave.
// With -logs DIR, the processes' journals and output are kept.
package chaos
