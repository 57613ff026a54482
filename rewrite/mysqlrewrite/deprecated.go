package mysqlrewrite

import (
	"iter"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// screenRows is how many rows one screen reads for.
const screenRows = 100

// Screens yields the queries that read for the statement's rows, or none if its keys cannot be known.
// Each returns one value for ScreenResult. Under the Ignore method the statement has run, and holds shared
// locks on the duplicates that it met. Given the names of those keys, the read locks no other rows.
//
// Deprecated: Use Sent, which reads for computed keys too, and works under LOCK TABLES.
func (p *Plan) Screens(q *Query, keys []string) iter.Seq[*Query] {
	return func(yield func(*Query) bool) {
		if !p.screenable() {
			return
		}
		var w writer
		n := 0
		for r := range p.s.eachRow() {
			if n%screenRows == 0 {
				w = p.writeTo(q)
				w.put("SELECT CAST(CONCAT(")
			}
			w.comma(n % screenRows)
			w.row, q.Subset = r, true
			w.screenRow(keys)
			n++
			if n%screenRows == 0 || n == p.s.insert.rows {
				w.put(") AS BINARY) LIMIT 1")
				if !yield(q) {
					return
				}
			}
		}
	}
}

func (w *writer) screenRow(keys []string) {
	w.put("COALESCE((SELECT MAX(")
	w.verdict()
	w.put(") FROM ", mysqlcatalog.Qualified(w.Target.name), " WHERE FALSE")
	for _, k := range w.Target.table.Keys {
		if len(keys) > 0 && !slices.Contains(keys, k.Name) {
			continue
		}
		for i, part := range k.Parts {
			w.put([]string{" OR ", " AND "}[min(i, 1)])
			c := w.Target.named(part.Column)
			w.compare(c.stored, c, "=", func() { w.rowValue(c) })
		}
	}
	if w.Method == Ignore {
		w.put(" LOCK IN SHARE MODE")
	}
	w.put("),9)")
}

// ScreenResult decodes a screen's value. It has a digit for each row: a verdict, or 9 if no stored row has its keys.
//
// Deprecated: Use DecodeMatch with Sent.
func ScreenResult(value string) (reason rewrite.Reason, outOfReach, unmatched bool) {
	for i := range len(value) {
		reason, outOfReach = decodeReason(value[i : i+1])
		if outOfReach {
			return reason, true, unmatched
		}
		unmatched = unmatched || value[i] != '0'
	}
	return reason, false, unmatched || value == ""
}

// AppendKey appends bytes that stand for Name and its character set.
//
// Deprecated: Name and Settings.Charset give the two parts.
func (r Reference) AppendKey(dst []byte) []byte {
	return append(append(r.statement.tableKey(dst, r.path), 0), r.statement.settings.client...)
}

// tableKey appends bytes that tell the table's name from all others.
func (s *Statement) tableKey(dst []byte, p mysqllex.Path) []byte {
	if p.Qualifier().IsName() {
		dst = append(dst, mysqllex.Unquote(s.code, p.Qualifier())...)
	} else {
		dst = append(dst, s.settings.Database...)
	}
	return append(append(dst, 0), mysqllex.Unquote(s.code, p.Name())...)
}
