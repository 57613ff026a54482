package main

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceproxy/fenceproxy/policy"
)

// A footprint is work for which the proxy's memory is the figure. Each starts a proxy of its own.
type footprint struct {
	title
	measure func(s *stack, binary string) error
}

var footprints = []footprint{
	{pg("memory-idle", "idle connections, each after one upsert"), idleConnections},
	{pg("memory-upsert", "one huge upsert"), hugeUpserts},
	{pg("memory-stream", "one huge result, and COPY both ways"), streams},
	{my("memory-idle", "idle connections, each after one upsert"), idleConnections},
	{my("memory-upsert", "one huge upsert"), hugeUpserts},
	{my("memory-stream", "one huge result"), streams},
}

func idleConnections(s *stack, binary string) error {
	proxy, err := s.startProxy(binary, policy.Inline, false)
	defer proxy.stop()
	if err != nil {
		return err
	}
	db, err := sql.Open(s.server.Driver(), s.dsn(proxy))
	if err != nil {
		return err
	}
	defer db.Close()
	ctx := context.Background()
	before := usageOf(proxy.process)
	for range s.idle {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := conn.ExecContext(ctx, contactUpsert(s.protocol, "1, 1, 0")); err != nil {
			return err
		}
	}
	after := usageOf(proxy.process)
	fmt.Printf("  %d connections: %s resident, %s more for each\n",
		s.idle, figure("%.1f MiB", after.now/mib), figure("%.1f KiB", (after.now-before.now)/1024/float64(s.idle)))
	if s.profiles == "" {
		return nil
	}
	return s.saveProfile(proxy, "heap?gc=1", string(s.protocol)+"-idle-heap")
}

// compare does a job directly and then through a new proxy, and prints both times and the proxy's usage.
func (s *stack) compare(binary, name string, job func(*target) error) error {
	proxy, err := s.startProxy(binary, policy.Inline, false)
	defer proxy.stop()
	if err != nil {
		return err
	}
	before := usageOf(proxy.process)
	var seconds [3]float64
	direct := &target{addr: s.upstream}
	for i, t := range []*target{direct, direct, proxy} { // The first run is not shown, since the server allocates memory in it.
		if err := s.server.Exec(database, "TRUNCATE batches"); err != nil {
			return err
		}
		start := time.Now()
		if err := job(t); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		seconds[i] = time.Since(start).Seconds()
	}
	after := usageOf(proxy.process)
	fmt.Printf("  %-18s direct %.2f s, proxied %.2f s, proxy CPU %s, peak memory %s\n",
		name+":", seconds[1], seconds[2], figure("%.2f s", after.cpuSeconds-before.cpuSeconds), figure("%.1f MiB", after.peak/mib))
	return nil
}

func hugeUpserts(s *stack, binary string) error {
	for _, megabytes := range []int{10, 20, 40} {
		statement := batchUpsert(s.protocol, megabytes*5000, "0", "0", strings.Repeat("x", 177)) // about 200 bytes a row
		name := fmt.Sprintf("%.0f MB", float64(len(statement))/1e6)
		if err := s.compare(binary, name, func(t *target) error { return s.exec(t, statement) }); err != nil {
			return err
		}
	}
	return nil
}

func streams(s *stack, binary string) error {
	query := fmt.Sprintf("SELECT repeat('x', 1024) FROM contacts a, contacts b WHERE a.id <= 1024 AND b.id <= %d", s.streamMiB)
	size := fmt.Sprintf(" %d MiB", s.streamMiB)
	err := s.compare(binary, "result"+size, func(t *target) error { return s.readAll(t, query, s.streamMiB*1024) })
	if err != nil || s.protocol != policy.Postgres {
		return err
	}
	compareCopy := func(name string, step pgStep) error {
		return s.compare(binary, name+size, func(t *target) error {
			ctx := context.Background()
			conn, err := pgconn.Connect(ctx, s.dsn(t))
			if err != nil {
				return err
			}
			defer conn.Close(ctx)
			return step(ctx, conn)
		})
	}
	if err := compareCopy("COPY out", copyOut(query)); err != nil {
		return err
	}
	return compareCopy("COPY in", copyIn(s.streamMiB))
}

func (s *stack) readAll(t *target, query string, want int) error {
	db, err := sql.Open(s.server.Driver(), s.dsn(t))
	if err != nil {
		return err
	}
	defer db.Close()
	rows, err := db.Query(query)
	if err != nil {
		return err
	}
	defer rows.Close()
	got := 0
	for rows.Next() {
		got++
	}
	if rows.Err() == nil && got != want {
		return fmt.Errorf("got %d rows of %d", got, want)
	}
	return rows.Err()
}
