// Package httpconf builds the HTTP clients that cloud drivers share: tuned for
// many parallel transfers, and unwilling to wait on a silent server for ever.
//
// [NewClient] makes the client, and a [StallGuard] around it fails a request whose
// bytes have stopped moving. A transfer that moves is never cut, however long it
// takes, and a stall must never pass for the caller's own cancellation.
package httpconf

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/claimbus/claimbus/internal/pooled"
)

const (
	connectTimeout = 10 * time.Second
	// S3 drops a connection that has been idle for about 20 seconds.
	idleTimeout     = 15 * time.Second
	idleConnections = 256
)

// NewClient returns a client that follows no redirect. It speaks HTTP/1.1
// only, because parallel transfers gain their speed from separate connections.
// tlsConfig may be nil.
func NewClient(tlsConfig *tls.Config) *http.Client {
	if tlsConfig != nil {
		tlsConfig = tlsConfig.Clone()
		tlsConfig.NextProtos = nil
	}
	dialer := &net.Dialer{Timeout: connectTimeout}
	return &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment,
			DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
				conn, err := dialer.DialContext(ctx, network, address)
				if err != nil {
					return nil, err
				}
				return bulkConn{conn}, nil
			},
			TLSClientConfig:     tlsConfig,
			TLSHandshakeTimeout: connectTimeout,
			MaxIdleConnsPerHost: idleConnections,
			IdleConnTimeout:     idleTimeout,
			DisableCompression:  true,
		},
	}
}

// bulkConn sends a request body in large writes from a reused buffer, where
// net/http would allocate a small one for each request.
type bulkConn struct{ net.Conn }

func (c bulkConn) ReadFrom(r io.Reader) (int64, error) { return pooled.Copy(c.Conn, r) }
