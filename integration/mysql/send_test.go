package mysql_test

import (
	"database/sql"
	"fmt"
	"regexp"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/cases"
)

var returnsRows = regexp.MustCompile(`(?i)^(select|show)\b|\breturning\b|; *select`)

// send runs a statement, and spells its rows or its counts. Where it is prepared, each ?{LITERAL} is a parameter.
func send(t testing.TB, conn *sql.Conn, text string, prepared bool) (string, error) {
	return sendStatement(t, conn, cases.Statement{SQL: text}, prepared)
}

func sendStatement(t testing.TB, conn *sql.Conn, statement cases.Statement, prepared bool) (string, error) {
	ctx := t.Context()
	hasRows := returnsRows.MatchString(statement.SQL)
	if !prepared {
		if hasRows {
			return readRows(conn.QueryContext(ctx, statement.Text()))
		}
		return readCounts(conn.ExecContext(ctx, statement.Text()))
	}
	text, args := statement.Bind(func(int) string { return "?" })
	handle, err := conn.PrepareContext(ctx, text)
	if err != nil {
		return "", err
	}
	defer handle.Close()
	if hasRows {
		return readRows(handle.QueryContext(ctx, args...))
	}
	return readCounts(handle.ExecContext(ctx, args...))
}

func readCounts(result sql.Result, err error) (string, error) {
	if err != nil {
		return "", err
	}
	// The driver has both numbers from the OK packet, so neither call fails.
	affected, _ := result.RowsAffected()
	id, _ := result.LastInsertId()
	return fmt.Sprintf("affected %d, id %d", affected, id), nil
}
