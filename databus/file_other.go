//go:build !windows

package databus

import "os"

// createTransient returns a file that loses its name before it has any content.
func createTransient() (*os.File, error) {
	f, err := os.CreateTemp("", "claimbus-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}
