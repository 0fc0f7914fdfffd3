package sqldb

import (
	"context"
	"fmt"
	"net/url"
)

// Location says where a table lies. No row can, because a copy of a database
// has the same rows.
type Location struct {
	// ID is parts joined by "/". It differs in a copy of a file, in a database that
	// was restored from a dump, and after pg_upgrade. It stays through restarts
	// and failovers, and so also in a snapshot of the disk. The last part is left
	// out where the system will not tell it.
	ID   string
	Name string // for people
}

// Locate returns the location of a table, which need not exist yet.
func (db *DB) Locate(ctx context.Context, table string) (Location, error) {
	locate := locatePostgres
	if db.Dialect == SQLite {
		locate = locateSQLite
	}
	var location Location
	err := db.Read(ctx, func(q Querier) (err error) {
		location, err = locate(ctx, q, table)
		return err
	})
	return location, Classify(ctx, err)
}

func locateSQLite(ctx context.Context, q Querier, table string) (Location, error) {
	path, err := filePath(ctx, q)
	if err != nil || path == "" {
		return Location{ID: "sqlite/" + table + "/memory", Name: "a SQLite database in memory"}, err
	}
	file, err := fileID(path)
	return Location{ID: "sqlite/" + table + "/" + file, Name: fmt.Sprintf("%s in the SQLite file %q", table, path)}, err
}

func locatePostgres(ctx context.Context, q Querier, table string) (Location, error) {
	var oid int64
	var database, schema string
	var mayAsk bool
	err := q.QueryRowContext(ctx, `SELECT oid::bigint, datname::text,
		coalesce((SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass($1::text)), quote_ident(current_schema()), ''),
		coalesce(has_function_privilege(to_regprocedure('pg_control_system()'), 'EXECUTE'), false)
		FROM pg_database WHERE datname = current_database()`, table).Scan(&oid, &database, &schema, &mayAsk)
	location := Location{
		ID:   fmt.Sprintf("postgres/%d/%s/%s", oid, url.PathEscape(schema), table),
		Name: fmt.Sprintf("%s.%s in the PostgreSQL database %q", schema, table, database),
	}
	if err != nil || !mayAsk {
		return location, err
	}
	var cluster string
	err = q.QueryRowContext(ctx, "SELECT system_identifier::text FROM pg_control_system()").Scan(&cluster)
	location.ID += "/" + cluster
	location.Name += " of cluster " + cluster
	return location, err
}
