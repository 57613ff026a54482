package main

import (
	"fmt"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
)

const database = "bench"

// contacts has 100,000 rows, each owned by tenant id % 50. Each client of a
// batch load has a shard of its own, so that they do not wait for locks.
// members has the same rows as contacts, and gets its tenant from teams.
var schemas = map[policy.Protocol][]string{
	policy.Postgres: {
		"CREATE TABLE contacts (id bigint PRIMARY KEY, org_id bigint NOT NULL, score int, title varchar(200)) WITH (fillfactor = 70)",
		"INSERT INTO contacts SELECT n, n % 50, 0, repeat('x', 100) FROM generate_series(1, 100000) n",
		"CREATE TABLE batches (shard int, id int, org_id bigint NOT NULL, score int, title text, PRIMARY KEY (shard, id)) WITH (fillfactor = 40)",
		"CREATE TABLE teams (id bigint PRIMARY KEY, org_id bigint NOT NULL)",
		"INSERT INTO teams SELECT DISTINCT org_id, org_id FROM contacts",
		"CREATE TABLE members (id bigint PRIMARY KEY, team_id bigint NOT NULL, score int, title varchar(200), FOREIGN KEY (team_id) REFERENCES teams (id)) WITH (fillfactor = 70)",
		"INSERT INTO members SELECT * FROM contacts",
		"CREATE TABLE sink (line text)",
		"CREATE FUNCTION discard() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
		"CREATE TRIGGER discard BEFORE INSERT ON sink FOR EACH ROW EXECUTE FUNCTION discard()",
		"VACUUM ANALYZE",
	},
	policy.MySQL: {
		"CREATE TABLE contacts (id bigint PRIMARY KEY, org_id bigint NOT NULL, score int, title varchar(200))",
		`INSERT INTO contacts WITH RECURSIVE d (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM d WHERE n < 999)
			SELECT a.n * 1000 + b.n + 1, (b.n + 1) % 50, 0, repeat('x', 100) FROM d a, d b WHERE a.n < 100`,
		"CREATE TABLE batches (shard int, id int, org_id bigint NOT NULL, score int, title text, PRIMARY KEY (shard, id))",
		"CREATE TABLE teams (id bigint PRIMARY KEY, org_id bigint NOT NULL)",
		"INSERT INTO teams SELECT DISTINCT org_id, org_id FROM contacts",
		"CREATE TABLE members (id bigint PRIMARY KEY, team_id bigint NOT NULL, score int, title varchar(200), FOREIGN KEY (team_id) REFERENCES teams (id))",
		"INSERT INTO members SELECT * FROM contacts",
	},
}

func merge(protocol policy.Protocol, key string) string {
	if protocol == policy.MySQL {
		return " ON DUPLICATE KEY UPDATE score = VALUES(score), title = VALUES(title)"
	}
	return " ON CONFLICT (" + key + ") DO UPDATE SET score = EXCLUDED.score, title = EXCLUDED.title"
}

func contactUpsert(protocol policy.Protocol, values string) string {
	return "INSERT INTO contacts (id, org_id, score, title) VALUES (" + values + ", 'Head of purchasing')" + merge(protocol, "id")
}

func memberUpsert(protocol policy.Protocol, values string) string {
	return "INSERT INTO members (id, team_id, score, title) VALUES (" + values + ", 'Head of purchasing')" + merge(protocol, "id")
}

func batchUpsert(protocol policy.Protocol, rows int, shard, score, title string) string {
	var b strings.Builder
	b.WriteString("INSERT INTO batches (shard, id, org_id, score, title) VALUES ")
	for id := range rows {
		if id > 0 {
			b.WriteString(", ")
		}
		fmt.Fprintf(&b, "(%s, %d, 7, %s, '%s')", shard, id, score, title)
	}
	b.WriteString(merge(protocol, "shard, id"))
	return b.String()
}

const (
	largeResult = "SELECT * FROM contacts WHERE id <= 10000"
	pointSelect = "SELECT title FROM contacts WHERE id = ?"
	pgRandomRow = "\\set id random(1, 100000 / :lanes - 1) * :lanes + :lane\n\\set org :id % 50\n\\set score random(1, 1000000)\n"
)

var (
	pgUpsert      = pgRandomRow + contactUpsert(policy.Postgres, ":id, :org, :score")
	pgNothing     = pgRandomRow + "INSERT INTO contacts (id, org_id, score, title) VALUES (:id, :org, :score, 'Head of purchasing') ON CONFLICT (id) DO NOTHING"
	pgTransaction = pgRandomRow + "BEGIN;\n" + contactUpsert(policy.Postgres, ":id, :org, :score") + ";\nCOMMIT;"
	pgChild       = pgRandomRow + memberUpsert(policy.Postgres, ":id, :org, :score")
	pgBatch       = pgRandomRow + batchUpsert(policy.Postgres, 1000, ":client_id", ":score", "Head of purchasing")
	myUpsert      = contactUpsert(policy.MySQL, "?, ?, ?")
	myChild       = memberUpsert(policy.MySQL, "?, ?, ?")
	myBatch       = batchUpsert(policy.MySQL, 1000, "SHARD", "SCORE", "Head of purchasing")
)

type title struct {
	protocol    policy.Protocol
	name, about string
}

func pg(name, about string) title { return title{policy.Postgres, "pg-" + name, about} }
func my(name, about string) title { return title{policy.MySQL, "my-" + name, about} }

// A load is work whose rate is compared between the targets.
type load struct {
	title
	generate generator
	verify   bool // also measure strategy = "verify"
	slow     bool // a statement takes many milliseconds, so it needs longer turns
	direct   bool // also measure a direct connection
	tls      bool // on both legs
}

var loads = []load{
	{title: pg("select-1", "pgbench -S -M prepared, 1 client"), generate: pgbench(1, "", "-S", "-Mprepared")},
	{title: pg("select-16", "pgbench -S -M prepared, 16 clients"), generate: pgbench(16, "", "-S", "-Mprepared")},
	{title: pg("select-tls", "pgbench -S -M prepared, 16 clients, TLS on both legs"), generate: pgbench(16, "", "-S", "-Mprepared"), tls: true},
	{title: pg("upsert-text", "one-row upserts, values in the text, 16 clients"), generate: pgbench(16, pgUpsert), verify: true},
	{title: pg("upsert-unnamed", "one-row upserts, as unnamed statements, 16 clients"), generate: pgbench(16, pgUpsert, "-Mextended"), verify: true},
	{title: pg("upsert-prepared", "one-row upserts, prepared, 16 clients"), generate: pgbench(16, pgUpsert, "-Mprepared"), verify: true},
	{title: pg("nothing-text", "DO NOTHING on an own row, values in the text, 16 clients"), generate: pgbench(16, pgNothing)},
	{title: pg("nothing-prepared", "DO NOTHING on an own row, prepared, 16 clients"), generate: pgbench(16, pgNothing, "-Mprepared")},
	{title: pg("transaction-text", "the same as upsert-text, between BEGIN and COMMIT"), generate: pgbench(16, pgTransaction), verify: true},
	{title: pg("transaction-unnamed", "the same as upsert-unnamed, between BEGIN and COMMIT"), generate: pgbench(16, pgTransaction, "-Mextended")},
	{title: pg("child-text", "the same as upsert-text, on a child table"), generate: pgbench(16, pgChild)},
	{title: pg("child-prepared", "the same as upsert-prepared, on a child table"), generate: pgbench(16, pgChild, "-Mprepared")},
	{title: pg("batch", "1,000-row upserts, 4 clients"), generate: pgbench(4, pgBatch), verify: true, slow: true},
	{title: pg("result", "results of 10,000 rows, 4 clients"), generate: pgbench(4, largeResult), slow: true},
	{title: pg("copy-out", "COPY of 10,000 rows to the client, 4 clients"), generate: pgClients(4, copyOut(largeResult)), slow: true},
	{title: pg("copy-in", "COPY of 1 MiB from the client, 4 clients"), generate: pgClients(4, copyIn(1)), slow: true},
	{title: pg("connect", "log in and upsert once, 4 clients; PgBouncer reuses its server connections"), generate: logins(4), direct: true, slow: true},

	{title: my("select-16", "point selects, prepared, 16 threads"), generate: sysbench(16, pointSelect, "--prepared")},
	{title: my("select-tls", "point selects, prepared, 16 threads, TLS on both legs; HAProxy only passes it on"), generate: sysbench(16, pointSelect, "--prepared"), tls: true},
	{title: my("upsert-text", "one-row upserts, values in the text, 16 threads"), generate: sysbench(16, myUpsert), verify: true},
	{title: my("upsert-prepared", "one-row upserts, prepared, 16 threads"), generate: sysbench(16, myUpsert, "--prepared"), verify: true},
	{title: my("transaction-text", "the same as upsert-text, between BEGIN and COMMIT"), generate: sysbench(16, myUpsert, "--transaction"), verify: true},
	{title: my("child-text", "the same as upsert-text, on a child table"), generate: sysbench(16, myChild)},
	{title: my("child-prepared", "the same as upsert-prepared, on a child table"), generate: sysbench(16, myChild, "--prepared")},
	{title: my("batch", "1,000-row upserts, 4 threads"), generate: sysbench(4, myBatch), verify: true, slow: true},
	{title: my("result", "results of 10,000 rows, 4 threads"), generate: sysbench(4, largeResult), slow: true},
	{title: my("connect", "log in and upsert once, 4 clients"), generate: logins(4), direct: true, slow: true},
}
