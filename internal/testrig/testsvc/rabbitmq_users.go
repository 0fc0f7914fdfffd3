package testsvc

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
)

// RabbitMQPermissions are a user's patterns in the default virtual host.
type RabbitMQPermissions struct{ Configure, Write, Read string }

// AddUsers adds a user for each role, and returns their logins by role.
func (r *RabbitMQ) AddUsers(t testing.TB, roles map[string]RabbitMQPermissions) map[string]*url.Userinfo {
	t.Helper()
	users := map[string]*url.Userinfo{}
	var script strings.Builder // one run of rabbitmqctl, which is slow to start
	for role, p := range roles {
		name := rand.Text()
		users[role] = url.UserPassword(name, "secret")
		fmt.Fprintf(&script, `ok = rabbit_auth_backend_internal:add_user(%[1]s, <<"secret">>, <<"test">>),
			ok = rabbit_auth_backend_internal:set_permissions(%[1]s, <<"/">>, %[2]s, %[3]s, %[4]s, <<"test">>),`,
			erlangBinary(name), erlangBinary(p.Configure), erlangBinary(p.Write), erlangBinary(p.Read))
	}
	r.Ctl(t, "eval", script.String()+"ok.")
	return users
}

// AddDocumentedUsers is [RabbitMQ.AddUsers] for the table of permissions in
// docs/drivers/rabbitmq.md.
func (r *RabbitMQ) AddDocumentedUsers(t testing.TB) map[string]*url.Userinfo {
	t.Helper()
	_, thisFile, _, _ := runtime.Caller(0)
	page, err := os.ReadFile(filepath.Join(filepath.Dir(thisFile), "../../../docs/drivers/rabbitmq.md"))
	must(t, err)
	_, table, found := strings.Cut(string(page), "| Role | configure | write | read |")
	if !found {
		t.Fatal("the RabbitMQ page has no table of permissions")
	}
	pattern := strings.NewReplacer("`", "", `\|`, "|").Replace
	roles := map[string]RabbitMQPermissions{}
	for _, row := range strings.Split(table, "\n")[2:] {
		cells := strings.Split(strings.Trim(row, "| \r"), " | ")
		if len(cells) != 4 {
			break
		}
		roles[cells[0]] = RabbitMQPermissions{pattern(cells[1]), pattern(cells[2]), pattern(cells[3])}
	}
	return r.AddUsers(t, roles)
}

// erlangBinary is for ASCII, which Go and Erlang quote alike.
func erlangBinary(s string) string { return "<<" + strconv.Quote(s) + ">>" }
