package postgres_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
)

// A way is how a client sends a statement.
type way string

const (
	simple    way = "text"
	unnamed   way = "unnamed"
	pipelined way = "pipelined" // named, between two others, under one Sync
)

type answer struct{ code, text string }

// ask runs a statement, and spells all that a client can see of the answer.
func ask(t testing.TB, conn *pgconn.PgConn, how way, name, sql string, args []string) answer {
	return askWith(t, conn, how, name, sql, params(args...))
}

// askWith is ask with parameters that may be NULL.
func askWith(t testing.TB, conn *pgconn.PgConn, how way, name, sql string, values [][]byte) answer {
	ctx := patience(t)
	var results []*pgconn.Result
	var err error
	var text strings.Builder
	first, _, _ := strings.Cut(sql, " ")
	switch {
	case how == simple:
		results, err = conn.Exec(ctx, sql).ReadAll()
	case how == unnamed || slices.Contains([]string{"BEGIN", "COMMIT", "ROLLBACK", "DISCARD", "DEALLOCATE", "SET"}, first):
		result := conn.ExecParams(ctx, sql, values, nil, nil, nil).Read()
		results, err = []*pgconn.Result{result}, result.Err
	default:
		_, err = conn.Prepare(ctx, name, sql, nil)
		if err != nil {
			break
		}
		var batch pgconn.Batch
		batch.ExecParams("UPDATE public.tags SET uses = uses + 1", nil, nil, nil, nil)
		batch.ExecPrepared(name, values, nil, nil)
		batch.ExecParams("UPDATE public.tags SET uses = uses + 100", nil, nil, nil, nil)
		results, err = conn.ExecBatch(ctx, &batch).ReadAll()
	}
	for _, r := range results {
		if r.Err == nil && r.CommandTag.String() != "" {
			for _, f := range r.FieldDescriptions {
				fmt.Fprintf(&text, "%s:%d ", f.Name, min(f.DataTypeOID, 10000))
			}
			fmt.Fprintf(&text, "%s %s; ", r.Rows, r.CommandTag)
		}
	}
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		e.Line = 0 // of the server's source, which differs from release to release
		fmt.Fprintf(&text, "%+v ", *e)
	} else {
		check(t, err)
	}
	return answer{code(err), text.String() + "status " + string(conn.TxStatus())}
}
