package console

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// User is who is asking, and what they may do beyond looking.
type User struct {
	// Name goes in the record of actions. A User with no name is refused.
	Name string
	// CanChange allows replaying, archiving and discarding.
	CanChange bool
	// CanSeePayloads allows reading bodies and downloading blobs. Editing needs both.
	CanSeePayloads bool
}

// Authorizer says who made a request. It is called for every one.
//
// An error refuses the request, and its text is shown. Before it returns one, an
// Authorizer may set headers: Location sends the browser to a login page, and
// WWW-Authenticate asks for a password. It must not write the response.
type Authorizer func(http.ResponseWriter, *http.Request) (User, error)

// TokenLogin admits whoever has the token, as user. A browser brings it once, as
// ?token=, and keeps it in a cookie. A program sends it as a bearer token. Make
// one with crypto/rand.Text; an empty one admits nobody.
func TokenLogin(token string, user User) Authorizer {
	// Consoles on two ports of one host share their cookies, so each has its own name.
	name := fmt.Sprintf("claimbus-%.4x", sha256.Sum256([]byte(token)))
	return func(w http.ResponseWriter, r *http.Request) (User, error) {
		query := r.URL.Query()
		if r.Method == http.MethodGet && isSecret(query.Get("token"), token) {
			// With no Path, the cookie is for the console's own prefix.
			http.SetCookie(w, &http.Cookie{Name: name, Value: token, HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteLaxMode})
			query.Del("token")
			w.Header().Set("Location", link("./"+pageName(r), query))
			return User{}, errors.New("the token moves from the address to a cookie")
		}
		if cookie, err := r.Cookie(name); err == nil && isSecret(cookie.Value, token) {
			return user, nil
		}
		if bearer, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok && isSecret(bearer, token) {
			return user, nil
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		return User{}, errors.New("open the link that the console printed when it started, with its token")
	}
}

// PasswordLogin admits user by HTTP Basic authentication, with user.Name and the
// password. Serve it over TLS. An empty password admits nobody.
func PasswordLogin(password string, user User) Authorizer {
	return func(w http.ResponseWriter, r *http.Request) (User, error) {
		givenName, givenPassword, _ := r.BasicAuth()
		rightName := isSecret(givenName, user.Name)
		rightPassword := isSecret(givenPassword, password)
		if rightName && rightPassword {
			return user, nil
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="claimbus", charset="UTF-8"`)
		return User{}, errors.New("the name or the password is missing or wrong")
	}
}

// ProxyLogin admits whoever a proxy names in a header, with the permissions of
// user. Anybody can send a header, so it is believed only from the proxy's
// addresses. The proxy must replace any that the client sent.
func ProxyLogin(header string, proxies []netip.Prefix, user User) Authorizer {
	return func(_ http.ResponseWriter, r *http.Request) (User, error) {
		peer, _ := netip.ParseAddrPort(r.RemoteAddr) // no prefix contains a bad one
		if !slices.ContainsFunc(proxies, func(p netip.Prefix) bool { return p.Contains(peer.Addr().Unmap()) }) {
			return User{}, errors.New("the request did not come through the console's proxy")
		}
		names := r.Header.Values(header)
		if len(names) != 1 || names[0] == "" {
			return User{}, errors.New("the proxy did not name one user")
		}
		named := user
		named.Name = names[0]
		return named, nil
	}
}

// isSecret takes the same time wherever the two differ, and whatever their lengths.
func isSecret(given, secret string) bool {
	a, b := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(secret))
	return subtle.ConstantTimeCompare(a[:], b[:]) == 1 && secret != ""
}

// admit finds the request's user, or says why there is none.
func (c *Console) admit(w http.ResponseWriter, r *http.Request) (User, error) {
	user, err := c.config.Authorize(w, r)
	if err == nil && user.Name != "" {
		return user, nil
	}
	err = cmp.Or(err, errors.New("the console's authorizer gave no user name"))
	switch {
	case w.Header().Get("Location") != "":
		return User{}, &refusal{http.StatusSeeOther, "Signing in", sentence(err)}
	case w.Header().Get("WWW-Authenticate") != "":
		return User{}, &refusal{http.StatusUnauthorized, "Sign in to continue", sentence(err)}
	}
	return User{}, &refusal{http.StatusForbidden, "You may not use this console", sentence(err)}
}

var (
	errReadOnly = &refusal{http.StatusForbidden, "You may only look",
		"Changing letters is a permission of its own. The command grants it with --allow-changes."}
	errNoPayloads = &refusal{http.StatusForbidden, "You may not see payloads",
		"Seeing bodies and blobs is a permission of its own. The command grants it with --allow-payloads."}
)
