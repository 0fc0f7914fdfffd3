package sqldb

import (
	"context"
	"fmt"
	"slices"
)

// Flaw is something about a database that can lose data, and that only its owner
// can mend.
type Flaw struct{ Problem, Fix string }

// Flaw returns nil if it knows of none.
func (db *DB) Flaw(ctx context.Context) (*Flaw, error) {
	if db.Dialect == Postgres {
		var fsync, commit string
		err := db.Pool.QueryRowContext(ctx, "SELECT current_setting('fsync'), current_setting('synchronous_commit')").Scan(&fsync, &commit)
		if err != nil || fsync != "off" && commit != "off" {
			return nil, Classify(ctx, err)
		}
		return &Flaw{
			Problem: fmt.Sprintf("PostgreSQL has fsync %s and synchronous_commit %s, so a crash can undo commits", fsync, commit),
			Fix:     "turn both on",
		}, nil
	}
	var version, journal string
	err := db.Pool.QueryRowContext(ctx, "SELECT sqlite_version(), journal_mode FROM pragma_journal_mode").Scan(&version, &journal)
	if err != nil || journal != "wal" || !hasLogResetBug(version) {
		return nil, Classify(ctx, err)
	}
	return &Flaw{
		Problem: fmt.Sprintf("SQLite %s can damage a database in WAL mode when two connections write at once", version),
		Fix:     "use a driver with SQLite 3.51.3 or later",
	}, nil
}

// hasLogResetBug knows the fix, and the two older branches that got it.
func hasLogResetBug(version string) bool {
	v := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2])
	backported := v[1] == 44 && v[2] >= 6 || v[1] == 50 && v[2] >= 7
	return slices.Compare(v, []int{3, 51, 3}) < 0 && !backported
}
