package retry

// Final marks an error that has had its tries elsewhere, so that [Do] passes it on
// at once. It returns nil for nil.
func Final(err error) error {
	if err == nil {
		return nil
	}
	return exhausted{err}
}
