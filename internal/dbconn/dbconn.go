// Package dbconn opens the connection over which a command reads a database's
// catalog. None of its errors holds the password.
package dbconn

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"strings"
	"time"
)

const connectTimeout = 10 * time.Second

// A Conn is one session on a server.
type Conn struct {
	Session
	Address string // as a listener's upstream would spell it, or empty for a file
	User    string
	// Database is as policy.Connection has it.
	Database string
	TLS      TLS
}

// A Session is the part of a Conn that each dialect's driver provides.
type Session interface {
	// Rows runs a query and returns all its rows as the server spells them, with NULL as the empty string.
	Rows(ctx context.Context, query string, args ...string) ([][]string, error)
	Close() error
}

// A Connector connects to a URL of its dialect. A password that the URL lacks
// comes from where that server's own client would take it.
type Connector func(context.Context, URL) (*Conn, error)

// A URL names a database.
type URL struct {
	*url.URL
	// Text is the URL as it was given, with its scheme in lower case.
	Text string
}

// EscapingHint names the usual reason why a URL cannot be read.
const EscapingHint = "in a password, write @ / ? # % as %40 %2F %3F %23 %25"

// ParseURL also takes the path of a SQLite file, as a URL with the FileScheme.
// It gives no reason for a failure, since that could repeat a password.
func ParseURL(text string) (u URL, ok bool) {
	text = strings.TrimSpace(text)
	u, ok = parseFile(text)
	if ok {
		return u, true
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Opaque != "" || parsed.Fragment != "" {
		return URL{}, false
	}
	// An @ past the host means that part of the password was read as something that errors repeat.
	if strings.Contains(parsed.EscapedPath()+parsed.RawQuery, "@") {
		return URL{}, false
	}
	return URL{URL: parsed, Text: parsed.Scheme + text[len(parsed.Scheme):]}, true
}

func connectError(address string, err error) error {
	return fmt.Errorf("connect to %s: %w", address, err)
}

type querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// textRows is Session.Rows for any driver of database/sql.
func textRows(ctx context.Context, db querier, query string, args []string) ([][]string, error) {
	var params []any
	for _, arg := range args {
		params = append(params, arg)
	}
	rows, err := db.QueryContext(ctx, query, params...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return nil, err
	}
	values := make([]sql.NullString, len(columns))
	targets := make([]any, len(columns))
	for i := range values {
		targets[i] = &values[i]
	}
	var all [][]string
	for rows.Next() {
		err := rows.Scan(targets...)
		if err != nil {
			return nil, err
		}
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = value.String
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
