// Package dialect is the one table of the protocols that fenceproxy speaks. The commands look a
// dialect up here, and no other package chooses between them.
package dialect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/audit"
	"github.com/fenceproxy/fenceproxy/internal/dbconn"
	"github.com/fenceproxy/fenceproxy/internal/explain"
	"github.com/fenceproxy/fenceproxy/internal/libsqlsession"
	"github.com/fenceproxy/fenceproxy/internal/mysqlsession"
	"github.com/fenceproxy/fenceproxy/internal/pgsession"
	"github.com/fenceproxy/fenceproxy/internal/session"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

// A Dialect is all that the commands need of one protocol and its SQL.
type Dialect struct {
	Protocol policy.Protocol

	// NewHandler makes what serves its listeners.
	NewHandler func() session.Handler
	// CheckCondition vets a visible condition as the policy loads.
	CheckCondition func(sql string) error

	// Schemes are those of the URLs that --dsn takes for it.
	Schemes []string
	// ExampleURL and PasswordSources are for help and for errors.
	ExampleURL      string
	PasswordSources []string
	Connect         dbconn.Connector
	ReadCatalog     audit.Reader
	Explain         explain.Func
	// Port is the one that init suggests for a listener.
	Port int
}

// All has an entry for each protocol that a policy can name.
var All = []*Dialect{
	{
		Protocol:        policy.Postgres,
		NewHandler:      pgsession.New,
		CheckCondition:  pgrewrite.CheckCondition,
		Schemes:         []string{"postgres", "postgresql"},
		ExampleURL:      "postgres://user@host:5432/database",
		PasswordSources: []string{"PGPASSWORD", "~/.pgpass"},
		Connect:         dbconn.Postgres,
		ReadCatalog:     audit.Postgres,
		Explain:         explain.Postgres,
		Port:            6432,
	},
	{
		Protocol:        policy.MySQL,
		NewHandler:      mysqlsession.New,
		CheckCondition:  mysqlrewrite.CheckCondition,
		Schemes:         []string{"mysql", "mariadb"},
		ExampleURL:      "mysql://user@host:3306/database",
		PasswordSources: []string{"MYSQL_PWD"},
		Connect:         dbconn.MySQL,
		ReadCatalog:     audit.MySQL,
		Explain:         explain.MySQL,
		Port:            6033,
	},
	{
		Protocol:        policy.LibSQL,
		NewHandler:      libsqlsession.New,
		CheckCondition:  sqliterewrite.CheckCondition,
		Schemes:         []string{"libsql", "http", "https", dbconn.FileScheme},
		ExampleURL:      "libsql://host or the path of a SQLite file",
		PasswordSources: dbconn.TokenVariables,
		Connect:         dbconn.LibSQL,
		ReadCatalog:     audit.SQLite,
		Explain:         explain.SQLite,
		Port:            8081,
	},
}

// Of returns the dialect of a protocol, or nil if there is none.
func Of(protocol policy.Protocol) *Dialect {
	for _, d := range All {
		if d.Protocol == protocol {
			return d
		}
	}
	return nil
}

// Handlers returns a new handler for each protocol.
func Handlers() map[policy.Protocol]session.Handler {
	handlers := map[policy.Protocol]session.Handler{}
	for _, d := range All {
		handlers[d.Protocol] = d.NewHandler()
	}
	return handlers
}

// CheckCondition is the policy.ConditionCheck for all dialects.
func CheckCondition(protocol policy.Protocol, sql string) error {
	return Of(protocol).CheckCondition(sql)
}

// LoadPolicy reads a policy file for the database that a URL names, which may be empty.
// The policy for a SQLite file is read as package sqlitefence reads it, and so needs no listener.
func LoadPolicy(path, dsn string) (*policy.Policy, error) {
	u, ok := dbconn.ParseURL(dsn)
	if ok && u.Scheme == dbconn.FileScheme {
		return policy.LoadEmbedded(path, func(_ policy.Protocol, sql string) error { return sqliterewrite.CheckCondition(sql) })
	}
	return policy.Load(path, CheckCondition)
}

// Connect opens the database that a URL names, in the dialect that its scheme picks.
func Connect(ctx context.Context, dsn string) (*Dialect, *dbconn.Conn, error) {
	u, ok := dbconn.ParseURL(dsn)
	for _, d := range All {
		if ok && slices.Contains(d.Schemes, u.Scheme) {
			conn, err := d.Connect(ctx, u)
			return d, conn, err
		}
	}
	return nil, nil, fmt.Errorf("expected a URL such as %s; %s", ExampleURLs(), dbconn.EscapingHint)
}

// Protocols names the protocols, for help.
func Protocols() []string {
	var names []string
	for _, d := range All {
		names = append(names, string(d.Protocol))
	}
	return names
}

// ExampleURLs shows a URL of each dialect, for help.
func ExampleURLs() string {
	var urls []string
	for _, d := range All {
		urls = append(urls, d.ExampleURL)
	}
	return strings.Join(urls, " or ")
}

// PasswordSources says where a password comes from if the URL has none, for help.
func PasswordSources() string {
	var sources []string
	for _, d := range All {
		sources = append(sources, d.PasswordSources...)
	}
	return strings.Join(sources, " or ")
}
