//go:build !unix && !race

package parts

// mapMemory leaves every block on the heap.
func mapMemory(int) []byte { return nil }
