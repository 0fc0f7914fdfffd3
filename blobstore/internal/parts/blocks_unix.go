//go:build unix && !race

package parts

import "syscall"

// mapMemory returns nil if the system has none to give.
func mapMemory(size int) []byte {
	memory, _ := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	return memory
}
