//go:build race

package parts

// mapMemory puts the arena on the heap, as the race detector sees no other memory.
func mapMemory(size int) []byte { return make([]byte, size) }
