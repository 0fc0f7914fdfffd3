package transport

// Locator is a [Transport] that can name its broker for traces and metrics.
type Locator interface {
	// Server returns the "host" or "host:port" that serves an address, or "" if
	// that is not known. It does no I/O.
	Server(to Address) string
}
