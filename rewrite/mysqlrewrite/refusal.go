package mysqlrewrite

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// codeOverflow is the error that a guard raises.
const codeOverflow = 1690

// A Trip is what an error says about the guard.
type Trip uint8

// The trips.
const (
	NotTripped Trip = iota // the error is the app's own
	OutOfReach             // the statement met a row that it must not touch
	OwnRow                 // REPLACE met a row that it may delete
)

// Tripped tells the guard's errors from all others.
func (p *Plan) Tripped(code uint16, message string) Trip {
	switch {
	case code != codeOverflow, strings.Contains(message, p.mark+deniedSuffix):
	case strings.Contains(message, p.mark+ownSuffix):
		return OwnRow
	case strings.Contains(message, p.mark), strings.Contains(message, string(appendNumeral(nil, p.mark))):
		return OutOfReach
	}
	return NotTripped
}

// VerdictQuery reads what a guard has noted, and clears the way for the next.
const VerdictQuery = "SELECT CAST(" + varVerdict + " AS BINARY), CAST(" + varEntry + " AS BINARY), " +
	varVerdict + " := NULL, " + varEntry + " := NULL LIMIT 1"

// Arming and Disarming are assignments for SET. The first is for Scope.Arms.
// VerdictQuery does the work of the second, unless it fails.
const (
	Arming    = varVerdict + " = 0"
	Disarming = varVerdict + " = NULL"
)

// CommitUnlessNoted turns autocommit back on, which commits, unless an armed guard has noted a row. It disarms the guard.
const CommitUnlessNoted = "SET autocommit = IF(" + varVerdict + " > 0, 0, 1), " + Disarming

// A Verdict is the first row out of reach that a statement met.
type Verdict struct {
	Reason rewrite.Reason
	// Message is the server's wording for a duplicate of the sent key, as near as the proxy
	// can spell it. It serves where Replay does not bring the server's own.
	Message string
}

// Verdict decodes the row of VerdictQuery. It reports false if no guard left one.
func (p *Plan) Verdict(row []string) (Verdict, bool) {
	row = append(slices.Clip(row), "", "")
	number, entry, _ := strings.Cut(row[1], "-")
	key := "PRIMARY"
	if n, err := strconv.Atoi(number); err == nil && n < len(p.Target.table.Keys) {
		key = p.Target.table.Keys[n].Name
	}
	const longest = 64
	if cut := len(entry) > longest; cut && p.s.settings.dialect.MariaDB {
		entry = entry[:longest-3] + "..."
	} else if cut {
		entry = entry[:longest]
	}
	if p.s.settings.dialect.HasRowAlias() { // the same release began to name the table
		key = p.Target.Table() + "." + key
	}
	v := Verdict{Message: "Duplicate entry '" + strings.ToValidUTF8(entry, "") + "' for key '" + key + "'"}
	reason, found := decodeReason(row[0])
	v.Reason = reason
	return v, found
}

func decodeReason(digit string) (rewrite.Reason, bool) {
	if len(digit) != 1 || digit[0] < '1' || digit[0] > '1'+byte(rewrite.Move) {
		return rewrite.Foreign, false
	}
	return rewrite.Reason(digit[0] - '1'), true
}

// Replay spells a plain INSERT of the row that a guard has captured, so that the server itself words
// the refusal. A second row fails it for certain, should the first no longer be a duplicate.
func (p *Plan) Replay() string {
	w := p.writeTo(new(Query))
	columns := p.replayed()
	w.put("INSERT INTO ", mysqlcatalog.Qualified(p.Target.name), " (")
	for i, c := range columns {
		w.comma(i)
		w.put(c.quoted)
	}
	w.put(") VALUES (")
	for i := range columns {
		w.comma(i)
		w.variable(varSent, i)
	}
	w.put("),(~0+LENGTH(CONCAT('", p.mark, "',RAND()))", strings.Repeat(",NULL", max(0, len(columns)-1)), ")")
	return string(w.q.Text)
}

// KeyIn returns the name of the unique key that a duplicate's message ends with, or nothing.
// It never returns other words of the message, which holds a value.
func (p *Plan) KeyIn(message string) string {
	for _, k := range p.Target.table.Keys {
		if strings.HasSuffix(message, "'"+k.Name+"'") || strings.HasSuffix(message, "."+k.Name+"'") {
			return k.Name
		}
	}
	return ""
}
