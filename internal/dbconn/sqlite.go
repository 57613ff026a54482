package dbconn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // registers "sqlite"
)

// FileScheme is that of a URL which names a SQLite file.
const FileScheme = "file"

// parseFile reads a file: URL, whose path may be relative, or the bare path of a file that exists.
// Any other text may be a connection string with a password, which no error about a file may repeat.
func parseFile(text string) (u URL, ok bool) {
	path := text
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		parsed, err := url.Parse(text)
		if err != nil || parsed.Scheme != FileScheme {
			return URL{}, false
		}
		relative, err := url.PathUnescape(parsed.Opaque)
		if err != nil {
			return URL{}, false
		}
		path = relative + parsed.Path
	}
	return URL{URL: &url.URL{Scheme: FileScheme, Path: path}, Text: text}, true
}

// openFile neither creates the file nor writes to it. The Conn has no Address.
func openFile(ctx context.Context, path string) (*Conn, error) {
	_, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	options := []string{"mode=ro", fmt.Sprintf("_pragma=busy_timeout(%d)", connectTimeout.Milliseconds())}
	name := url.URL{Scheme: FileScheme, Path: absolute, RawQuery: strings.Join(options, "&")}
	db, err := sql.Open("sqlite", name.String())
	if err != nil {
		return nil, err
	}
	s := fileSession{db}
	_, err = s.Rows(ctx, "SELECT count(*) FROM sqlite_schema")
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), db.Close())
	}
	return &Conn{Session: s}, nil
}

type fileSession struct{ *sql.DB }

func (s fileSession) Rows(ctx context.Context, query string, args ...string) ([][]string, error) {
	return textRows(ctx, s.DB, query, args)
}

// Scratch returns a SQLite database in memory, in which a script has run.
func Scratch(ctx context.Context, script string) (Session, error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // Each connection would have a database of its own.
	_, err = db.ExecContext(ctx, script)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return fileSession{db}, nil
}
