//go:build !linux && !darwin && !freebsd && !windows

package sqldb

import "net/url"

// fileID differs for a copy of a file.
func fileID(path string) (string, error) { return url.PathEscape(path), nil }
