package console_test

import (
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus/console"
)

func TestATokenMovesToACookieUnderAStrippedPrefix(t *testing.T) {
	c, err := console.New(console.Config{Store: memstore.New(), Authorize: console.TokenLogin("right", operator)})
	check(t, err)
	defer c.Close()
	server := httptest.NewServer(http.StripPrefix("/bus", c))
	defer server.Close()
	client := server.Client()
	client.Jar, _ = cookiejar.New(nil)
	for _, step := range []struct {
		ask, ends string
		status    int
	}{
		{"/bus/letters", "/bus/letters", 401},
		{"/bus/?token=wrong", "/bus/?token=wrong", 401},
		{"/bus?token=right", "/bus/", 200},
		{"/bus/letters", "/bus/letters", 200},
	} {
		response, err := client.Get(server.URL + step.ask)
		check(t, err)
		check(t, response.Body.Close())
		if ended := response.Request.URL.RequestURI(); ended != step.ends || response.StatusCode != step.status {
			t.Errorf("%+v: got %d at %s", step, response.StatusCode, ended)
		}
	}
}

func TestLoginsAdmitOnlyTheirUsers(t *testing.T) {
	proxy := console.ProxyLogin("X-User", []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}, console.User{})
	basic := func(name, password string) func(*http.Request) {
		return func(r *http.Request) { r.SetBasicAuth(name, password) }
	}
	from := func(address string, names ...string) func(*http.Request) {
		return func(r *http.Request) {
			r.RemoteAddr = address
			r.Header["X-User"] = names
		}
	}
	for name, c := range map[string]struct {
		authorize console.Authorizer
		prepare   func(*http.Request)
		want      string
	}{
		"the password":      {console.PasswordLogin("right", operator), basic("operator", "right"), "operator"},
		"a wrong password":  {console.PasswordLogin("right", operator), basic("operator", "wrong"), ""},
		"a wrong name":      {console.PasswordLogin("right", operator), basic("other", "right"), ""},
		"an empty password": {console.PasswordLogin("", operator), basic("operator", ""), ""},
		"an empty token":    {console.TokenLogin("", operator), func(r *http.Request) { r.Header.Set("Authorization", "Bearer ") }, ""},
		"the proxy":         {proxy, from("192.0.2.7:1", "on-call"), "on-call"},
		"not the proxy":     {proxy, from("198.51.100.7:1", "on-call"), ""},
		"two names":         {proxy, from("192.0.2.7:1", "on-call", "other"), ""},
	} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		c.prepare(r)
		if user, err := c.authorize(httptest.NewRecorder(), r); user.Name != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%s: got %+v, %v", name, user, err)
		}
	}
}
