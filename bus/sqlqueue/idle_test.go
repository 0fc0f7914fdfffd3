package sqlqueue_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"modernc.org/sqlite"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// usage counts how often a pool's connections are used, and how many it makes.
type usage struct {
	driver.Connector
	uses, connections atomic.Int64
}

type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

type countedConn struct {
	sqliteConn
	usage *usage
}

func (u *usage) Connect(ctx context.Context) (driver.Conn, error) {
	u.connections.Add(1)
	conn, err := u.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return countedConn{conn.(sqliteConn), u}, nil
}

func (c countedConn) ResetSession(context.Context) error {
	c.usage.uses.Add(1)
	return nil
}

// counted opens the database again, as a user might.
func (d *database) counted() (*database, *usage) {
	again, u := *d, &usage{}
	if d.kind == sqlqueue.SQLite {
		var err error
		u.Connector, err = sqlite.NewConnector(strings.TrimPrefix(d.url, "sqlite://") + "?_busy_timeout=60000")
		d.must(err)
		again.db = sql.OpenDB(u)
		again.db.SetMaxIdleConns(1000)
	} else {
		config, err := pgx.ParseConfig(d.url)
		d.must(err)
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
		again.db = stdlib.OpenDB(*config, stdlib.OptionResetSession(func(context.Context, *pgx.Conn) error {
			u.uses.Add(1)
			return nil
		}))
		again.db.SetMaxOpenConns(2)
	}
	d.Cleanup(func() { again.db.Close() })
	return &again, u
}

// testIdleReceivers checks that waiting costs nothing for each receiver, and that
// each still notices whatever another process does.
func testIdleReceivers(d *database) {
	const receivers = 300
	other := d.declared(sqlqueue.Config{})
	d.exec(`WITH RECURSIVE up (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n < 299)
		INSERT INTO claimbus_queues SELECT '' || n FROM up`)
	d.must(other.Declare(d.ctx, "1", []string{news.Name}))
	watched, usage := d.counted()
	tr := watched.transport(sqlqueue.Config{})
	results := map[string]chan error{}
	for _, queue := range numbers(receivers) {
		r, err := tr.OpenReceiver(d.ctx, queue, 0)
		d.must(err)
		result := make(chan error, 1)
		results[queue] = result
		go func() {
			_, err := r.Receive(d.ctx, 1)
			result <- err
		}()
	}
	for quiet := false; !quiet; {
		before := usage.uses.Load()
		d.must(pause.For(d.ctx, 2*time.Second))
		quiet = usage.uses.Load()-before < receivers/3
	}
	if n := usage.connections.Load(); n > 12 {
		d.Errorf("the receivers took %d connections", n)
	}

	delayed, errs := outgoing("delayed"), make([]error, 1)
	delayed[0].Delay = 1500 * time.Millisecond
	other.Send(d.ctx, transport.Address{Name: "2"}, delayed, errs)
	d.must(errs[0], d.send(other, transport.Address{Name: "0"}, "command"), d.send(other, news, "event"), other.Remove(d.ctx, "3"))
	d.must(<-results["0"], <-results["1"], <-results["2"])
	if err := <-results["3"]; !errors.Is(err, transport.ErrNoRoute) {
		d.Errorf("the receiver of a removed queue got %v", err)
	}
}
