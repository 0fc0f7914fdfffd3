package console

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// contentPolicy lets a page load the console's own files and nothing else. No
// script or style may be inline, so markup that got into a page could not run.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func setSafeHeaders(h http.Header) {
	h.Set("Content-Security-Policy", contentPolicy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("Cross-Origin-Resource-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
}

// checkSource refuses a request that another site made a browser send.
func (c *Console) checkSource(r *http.Request) error {
	if !c.answersTo(r.Host) {
		return &refusal{http.StatusMisdirectedRequest, "This is not the console's host name",
			fmt.Sprintf("The console does not answer to %.100q. If it should, add the name to Config.Hosts, or pass --host.", r.Host)}
	}
	if c.origins.Check(r) != nil {
		return &refusal{http.StatusForbidden, "The request came from another site", "Only the console's own pages may change anything. Nothing was changed."}
	}
	return nil
}

// answersTo guards against DNS rebinding, in which a site points its own name at
// the console. An IP address or localhost cannot be pointed anywhere.
func (c *Console) answersTo(host string) bool {
	name := hostName(host)
	if _, err := netip.ParseAddr(name); err == nil || name == "localhost" {
		return true
	}
	return slices.ContainsFunc(c.config.Hosts, func(own string) bool { return hostName(own) == name })
}

func hostName(hostAndPort string) string {
	return strings.ToLower(strings.TrimSuffix((&url.URL{Host: hostAndPort}).Hostname(), "."))
}
