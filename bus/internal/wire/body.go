package wire

import (
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// ForgetBody removes the headers that describe a body which is being replaced.
func ForgetBody(headers map[string]string) {
	for _, name := range []string{databus.FormatHeader, StoreHeader, transport.EncodingHeader, unreadHeader} {
		delete(headers, name)
	}
}
