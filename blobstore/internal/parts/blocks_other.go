//go:build !unix || race

package parts

// mapMemory leaves every block on the heap, where the race detector sees it.
func mapMemory(int) []byte { return nil }
