package sqlqueue_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func (d *database) identify(tr transport.BrokerIdentifier) transport.Broker {
	d.Helper()
	broker, err := tr.IdentifyBroker(d.ctx, jobs)
	d.must(err)
	return broker
}

func (d *database) identity() transport.Broker {
	d.Helper()
	return d.identify(d.transport(sqlqueue.Config{}))
}

func testIdentity(d *database, freshURL func(testing.TB) string) {
	empty := d.identity()
	d.must(d.send(d.declared(sqlqueue.Config{}), jobs, "a"))
	original := d.identity()
	if original != empty {
		d.Errorf("the tables changed the identity from %v to %v", empty, original)
	}

	copyURL := freshURL(d.T)
	if d.kind == sqlqueue.Postgres {
		testsvc.RestoreDump(d.T, d.url, copyURL)
	} else {
		d.exec("VACUUM INTO $1", strings.TrimPrefix(copyURL, "sqlite://"))
	}
	copied := newDatabase(d.T, copyURL)
	copied.expect(copied.receiver(copied.transport(sqlqueue.Config{})), "a")
	for _, other := range []transport.Broker{copied.identity(), d.identify(d.transport(sqlqueue.Config{TablePrefix: "other_"}))} {
		if strings.HasPrefix(other.ID+"/", original.ID+"/") || strings.HasPrefix(original.ID+"/", other.ID+"/") || other.Name == original.Name {
			d.Errorf("%v passes for %v", other, original)
		}
	}
}

func TestIdentityOfAMovedFile(t *testing.T) {
	before, after := filepath.Join(t.TempDir(), "q.db"), filepath.Join(t.TempDir(), "renamed.db")
	d := newDatabase(t, "sqlite://"+before)
	d.declared(sqlqueue.Config{})
	want := d.identity()
	d.must(d.db.Close(), os.Rename(before, after))
	if got := newDatabase(t, "sqlite://"+after).identity(); got.ID != want.ID {
		t.Errorf("got %v, want %v", got, want)
	}
}
