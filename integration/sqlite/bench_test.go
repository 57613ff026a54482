package sqlite_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"testing"
	"time"
)

// BenchmarkPrepared runs a prepared statement on own rows, through the bare driver and through the wrapper. The two
// take turns in short bursts, so that other work on the machine slows both alike. "kept" is the share of the bare rate.
// In a file each statement commits, to a write-ahead log with no fsync. In memory nothing hides the fence's cost.
func BenchmarkPrepared(b *testing.B) {
	const row = " INTO contacts (org_id, email, title) VALUES (?, ?, ?)"
	statements := []struct{ name, query string }{
		{"merge", "INSERT" + row + " ON CONFLICT (email) DO UPDATE SET org_id = excluded.org_id, title = excluded.title"},
		{"ignore", "INSERT OR IGNORE" + row},
		{"replace", "REPLACE" + row},
		{"update", "UPDATE contacts SET title = ?3 WHERE org_id = ?1 AND email = ?2"},
	}
	for _, f := range flavors {
		for _, place := range []string{"file", "memory"} {
			dsn := func() string {
				if place == "memory" {
					return ":memory:"
				}
				return f.newFile(b) + f.wal
			}
			for _, s := range statements {
				b.Run(f.name+"/"+place+"/"+s.name, func(b *testing.B) {
					race(b, s.query, f.bare(b, dsn()), f.fenced(b, dsn(), byOrg))
				})
			}
		}
	}
}

func race(b *testing.B, query string, bare, fenced *sql.DB) {
	const burst = 50
	// With a context that can end, both drivers do more for each call, and that would flatter the wrapper.
	ctx := context.Background()
	var emails []string
	for n := range 1000 {
		emails = append(emails, fmt.Sprintf("user%d@example.com", n))
	}
	var prepared [2]*sql.Stmt
	for i, db := range []*sql.DB{bare, fenced} {
		db.SetMaxOpenConns(1)
		mustExec(b, db, `CREATE TABLE contacts (id INTEGER PRIMARY KEY, org_id TEXT NOT NULL, email TEXT UNIQUE, title TEXT, created_at TEXT DEFAULT CURRENT_TIMESTAMP);
			WITH n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 999) INSERT INTO contacts (org_id, email) SELECT 'bolt', 'user' || i || '@example.com' FROM n`)
		stmt, err := db.Prepare(query)
		check(b, err)
		prepared[i] = stmt
	}
	var bursts [2][]time.Duration
	for round := 0; b.Loop(); round++ {
		for i, stmt := range prepared {
			started := time.Now()
			for n := range burst {
				_, err := stmt.ExecContext(ctx, "bolt", emails[(round*burst+n)%len(emails)], round)
				if err != nil {
					b.Fatal(err)
				}
			}
			bursts[i] = append(bursts[i], time.Since(started))
		}
	}
	median := func(times []time.Duration) float64 {
		slices.Sort(times)
		return float64(times[len(times)/2]) / burst
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(bursts[0]), "bare-ns")
	b.ReportMetric(median(bursts[1]), "fenced-ns")
	b.ReportMetric(median(bursts[0])/median(bursts[1]), "kept")
}
