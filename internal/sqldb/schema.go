package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/claimbus/claimbus/internal/fault"
)

// ErrNoSchema reports a database in which a component's tables were never made.
var ErrNoSchema = errors.New("the tables have not been created")

const (
	createVersions = "CREATE TABLE IF NOT EXISTS claimbus_schema (component TEXT PRIMARY KEY, version INTEGER NOT NULL)"
	// The key is "claimbus" in ASCII.
	lockVersions = "SELECT pg_advisory_xact_lock(7164208212674246003)"
)

// Schema is one component's tables. Their version is a row of claimbus_schema.
// The errors of its methods are already classified.
type Schema struct {
	Dialect Dialect
	// Component names the row. It includes any table prefix.
	Component string
	// Steps[i] is the script that takes version i to i+1. A released step never
	// changes.
	Steps []string
}

// Check returns nil if the tables are at the current version, and changes
// nothing. Otherwise its error may match [ErrNoSchema] or fault.ErrNewerFormat.
func (s Schema) Check(ctx context.Context, db Querier) error {
	version, err := s.version(ctx, db)
	switch {
	case err != nil:
		return err
	case version == 0:
		return fmt.Errorf("schema %s: %w", s.Component, ErrNoSchema)
	case version < len(s.Steps):
		return fmt.Errorf("schema %s is at version %d and must be migrated to %d", s.Component, version, len(s.Steps))
	}
	return nil
}

func (s Schema) version(ctx context.Context, db Querier) (version int, err error) {
	// First, because a failed statement would abort a caller's transaction.
	exists, err := s.hasVersions(ctx, db)
	if exists {
		err = db.QueryRowContext(ctx, "SELECT coalesce(max(version), 0) FROM claimbus_schema WHERE component = $1", s.Component).Scan(&version)
	}
	if err != nil {
		return 0, fmt.Errorf("read the version of schema %s: %w", s.Component, Classify(ctx, err))
	}
	return version, s.refuseUnknown(version)
}

func (s Schema) hasVersions(ctx context.Context, db Querier) (exists bool, err error) {
	if s.Dialect == SQLite {
		err = db.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'claimbus_schema')").Scan(&exists)
		return exists, err
	}
	// PostgreSQL passes over a schema that the role may not use, as if it were empty.
	var forbidden sql.NullString
	err = db.QueryRowContext(ctx, `SELECT to_regclass('claimbus_schema') IS NOT NULL, (
		SELECT min(nspname::text) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
		WHERE relname = 'claimbus_schema' AND NOT has_schema_privilege(n.oid, 'USAGE')
		AND nspname = ANY (string_to_array(translate(current_setting('search_path'), '" ', ''), ',')))`).Scan(&exists, &forbidden)
	if err == nil && !exists && forbidden.Valid {
		return false, fmt.Errorf("%w: the role needs USAGE on the schema %q", fault.ErrDenied, forbidden.String)
	}
	return exists, err
}

func (s Schema) refuseUnknown(version int) error {
	if version < 0 || version > len(s.Steps) {
		return fmt.Errorf("schema %s is at version %d, and this program knows up to %d: %w", s.Component, version, len(s.Steps), fault.ErrNewerFormat)
	}
	return nil
}

// Migrate brings the tables to the current version in one transaction. Many
// processes may call it at once. It only reads if the version is current, and
// if it is newer, which is fault.ErrNewerFormat.
func (s Schema) Migrate(ctx context.Context, db *sql.DB) error {
	if version, err := s.version(ctx, db); err != nil || version == len(s.Steps) {
		return err
	}
	if err := s.migrate(ctx, db); err != nil {
		return fmt.Errorf("migrate schema %s: %w", s.Component, Classify(ctx, err))
	}
	return nil
}

func (s Schema) migrate(ctx context.Context, db *sql.DB) error {
	if s.Dialect == SQLite {
		// Outside the transaction, where it would count as a read if the table exists.
		if _, err := db.ExecContext(ctx, createVersions); err != nil {
			return err
		}
	}
	return s.Dialect.InTx(ctx, db, func(tx *sql.Tx) error {
		if s.Dialect == Postgres {
			// IF NOT EXISTS alone fails when two sessions race.
			if _, err := tx.ExecContext(ctx, lockVersions+";"+createVersions); err != nil {
				return err
			}
		}
		var version int
		err := tx.QueryRowContext(ctx, `INSERT INTO claimbus_schema VALUES ($1, 0)
			ON CONFLICT (component) DO UPDATE SET component = excluded.component RETURNING version`, s.Component).Scan(&version)
		if err := errors.Join(err, s.refuseUnknown(version)); err != nil {
			return err
		}
		for _, step := range s.Steps[version:] {
			if _, err := tx.ExecContext(ctx, step); err != nil {
				return err
			}
		}
		_, err = tx.ExecContext(ctx, "UPDATE claimbus_schema SET version = $1 WHERE component = $2", len(s.Steps), s.Component)
		return err
	})
}

// Script is the SQL that creates the current version from nothing, for those
// who run their own migrations.
func (s Schema) Script() string {
	var script strings.Builder
	script.WriteString(createVersions + ";\n")
	for _, step := range s.Steps {
		script.WriteString(strings.TrimRight(strings.TrimSpace(step), ";") + ";\n")
	}
	fmt.Fprintf(&script, "INSERT INTO claimbus_schema VALUES (%s, %d);\n", Literal(s.Component), len(s.Steps))
	return script.String()
}

// Literal quotes text for a script. Statements that run here use placeholders.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
