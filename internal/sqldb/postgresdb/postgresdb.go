// Package postgresdb opens PostgreSQL databases, and listens to them.
//
// It is the only link to pgx, so a program that uses no PostgreSQL links none of
// it. Opening does not connect, and [Listen] takes no connection from the pool.
package postgresdb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/claimbus/claimbus/internal/urls"
)

// connectionParams go to pgx, which would send any other to the server as a setting.
var connectionParams = []string{
	"host", "port", "dbname", "user", "password", "passfile", "service", "connect_timeout", "target_session_attrs",
	"sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslsni", "sslnegotiation", "channel_binding", "require_auth",
	"application_name", "options", "search_path", "default_query_exec_mode",
}

// Open returns a pool for a postgres:// URL, without connecting. The caller
// first reads its own parameters from params. Open reads max_connections and
// PostgreSQL's connection parameters; any other is an error.
func Open(u *url.URL, params *urls.Params) (*sql.DB, error) {
	connections := params.Int("max_connections", 10)
	for _, name := range connectionParams {
		params.String(name, "")
	}
	if err := params.Err(); err != nil {
		return nil, err
	}
	if connections == 0 {
		return nil, errors.New(`postgres:// URL: parameter "max_connections" must be at least 1`)
	}
	// The pairs pass as typed, because "+" is not a space to PostgreSQL.
	pairs := slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name)
		return !slices.Contains(connectionParams, name)
	})
	target := url.URL{Scheme: "postgres", User: u.User, Host: u.Host, Path: cmp.Or(u.Path, "/"), RawQuery: strings.Join(pairs, "&")}
	config, err := pgx.ParseConfig(target.String())
	if err != nil {
		if e, ok := errors.AsType[*pgconn.ParseConfigError](err); ok {
			e.ConnString = "postgres://" // pgx does not promise to hide every secret in it
		}
		return nil, err
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second)
	if !u.Query().Has("default_query_exec_mode") {
		// pgx's default names its statements, which a pooler's next connection lacks.
		config.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	db := stdlib.OpenDB(*config)
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	db.SetConnMaxIdleTime(5 * time.Minute)
	return db, nil
}

// Listen calls notify with each payload sent on a channel, until ctx ends or
// the connection breaks. It first calls it with "", once it is listening. It
// connects as db does but outside its pool, which it therefore cannot exhaust.
//
// Behind a connection pooler it fails with errors.ErrUnsupported, because LISTEN
// would stay on a server connection that goes to other clients.
func Listen(ctx context.Context, db *sql.DB, channel string, notify func(payload string)) error {
	config, err := configOf(ctx, db)
	if err != nil {
		return err
	}
	config.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) { notify(n.Payload) }
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = conn.Close(ctx)
	}()
	if err := checkDirect(ctx, conn); err != nil {
		return err
	}
	if err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{channel}.Sanitize()).Close(); err != nil {
		return err
	}
	notify("")
	for {
		if err := conn.WaitForNotification(ctx); err != nil {
			return err
		}
	}
}

// checkDirect knows a pooler by the process ID that it makes up for a client.
func checkDirect(ctx context.Context, conn *pgconn.PgConn) error {
	result := conn.ExecParams(ctx, "SELECT pg_backend_pid()", nil, nil, nil, nil).Read()
	if result.Err != nil {
		return result.Err
	}
	if len(result.Rows) != 1 || string(result.Rows[0][0]) != fmt.Sprint(conn.PID()) {
		return fmt.Errorf("listen through a connection pooler: %w", errors.ErrUnsupported)
	}
	return nil
}

func configOf(ctx context.Context, db *sql.DB) (config *pgconn.Config, err error) {
	pooled, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer pooled.Close()
	err = pooled.Raw(func(raw any) error {
		conn, ok := raw.(*stdlib.Conn)
		if !ok {
			return fmt.Errorf("listen on a %T: %w", raw, errors.ErrUnsupported)
		}
		config = &conn.Conn().Config().Config
		return nil
	})
	return config, err
}
