package sqliterewrite

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitecatalog"
	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// A Signal is what a guard has said by raising an error. The statement has written nothing, and its transaction is still open.
// The error's text holds all of it, so it can be read with no plan at hand.
type Signal struct {
	Kind SignalKind
	// Refusal is for the report, if the signal is Refused or Denied.
	rewrite.Refusal
	// Violation is what the client is told, if the signal is Refused.
	Violation Violation
	// Rollback is set if the violation would have ended the transaction. The caller must send ROLLBACK, and ignore its error.
	Rollback bool
	// Column is the tenant column, if the signal is Stamped.
	Column string
}

// A SignalKind is why a guard stopped its statement.
type SignalKind string

// The kinds of signal.
const (
	Refused SignalKind = "refused" // it met a row out of its reach
	Denied  SignalKind = "denied"  // a row failed a permit: the answer is SQLITE_AUTH, worded by rewrite.PermissionDenied
	Stale   SignalKind = "stale"   // the facts no longer hold: call Session.Disprove, plan again and run that
	Mixed   SignalKind = "mixed"   // its rows cannot be fenced together: the answer is Signal.Rejection
	Stamped SignalKind = "stamped" // a probe has found a NULL tenant, which enforce would fill in
)

// SQLite's extended result codes for a unique violation.
const (
	ConstraintPrimaryKey = 1555
	ConstraintUnique     = 2067
	ConstraintRowid      = 2579
)

// A Violation is the unique violation of one key.
type Violation struct {
	Code  int
	Table string
	// Index is set for an index on an expression, and Columns for any other key.
	Index   string
	Columns []string
}

// Message is SQLite's own text for the violation.
func (v Violation) Message() string {
	if v.Index != "" {
		return "UNIQUE constraint failed: index " + sqlitelex.QuoteString(v.Index)
	}
	return "UNIQUE constraint failed: " + v.Table + "." + strings.Join(v.Columns, ", "+v.Table+".")
}

// Rejection says why a statement that raised Mixed did not run.
func (s Signal) Rejection() *rewrite.Rejection {
	return &rewrite.Rejection{
		Cause: rewrite.Form, Table: s.Table,
		Why: "it replaces rows for several tenants, and one of its rows could replace another; send each tenant's rows apart",
	}
}

// AfterProbe returns the plan's outcome once its probe has failed with a signal, which is zero for any other error.
// The caller reports the Refusal of a signal that Crosses.
func (p *Plan) AfterProbe(signal Signal) rewrite.Outcome {
	outcome := p.Outcome
	switch signal.Kind {
	case Refused, Denied:
	case Stamped:
		outcome.Unstamped = signal.Column
	case Mixed:
		outcome.Action = rewrite.WouldReject
		outcome.Rejection = signal.Rejection()
	default:
		return p.WithoutVerdict()
	}
	return outcome
}

// Crosses reports whether the signal has a Refusal.
func (s Signal) Crosses() bool { return s.Kind == Refused || s.Kind == Denied }

// A signal is spelt MARK:kind:table:reason:spared:crossing:code:rollback:key:index:column:...; and ends after the
// fields that its kind needs. Stamped has its column after the table. Each field is URL-encoded.
const (
	fieldSeparator = ":"
	signalEnd      = ";"
)

// ReadSignal finds a guard's signal in the text of a server error. SQLite's words around it vary by version.
func ReadSignal(mark, message string) (signal Signal, found bool) {
	_, rest, marked := strings.Cut(message, mark+fieldSeparator)
	text, _, ended := strings.Cut(rest, signalEnd)
	// An error that quotes the statement holds the mark too, and then the call that raises it.
	if !marked || !ended || strings.Contains(message, raiseCall) {
		return signal, false
	}
	fields := strings.Split(text, fieldSeparator)
	for i, field := range fields {
		fields[i], _ = url.QueryUnescape(field) // Only spellFields has written them.
	}
	signal.Kind = SignalKind(fields[0])
	switch {
	case len(fields) == 2 && (signal.Kind == Stale || signal.Kind == Mixed):
	case len(fields) == 3 && signal.Kind == Stamped:
		signal.Column = fields[2]
	case len(fields) == 5 && signal.Kind == Denied:
		signal.Refusal = readRefusal(fields[2:])
	case len(fields) >= 9 && signal.Kind == Refused:
		code, _ := strconv.Atoi(fields[5])
		signal.Refusal = readRefusal(fields[2:])
		signal.Rollback = fields[6] == "rollback"
		signal.Key = fields[7]
		signal.Violation = Violation{Code: code, Table: fields[1], Index: fields[8], Columns: fields[9:]}
	default:
		return Signal{}, false
	}
	signal.Table = fields[1]
	return signal, true
}

func readRefusal(fields []string) rewrite.Refusal {
	refusal := rewrite.Refusal{Spared: fields[1] == spared, Crossing: readCrossing(fields[2])}
	for reason := range rewrite.Missed + 1 {
		if reason.String() == fields[0] {
			refusal.Reason = reason
		}
	}
	return refusal
}

func spellFields(fields ...string) string {
	var out strings.Builder
	for _, field := range fields {
		out.WriteString(fieldSeparator + url.QueryEscape(field))
	}
	return out.String()
}

// raiseCall fails on a JSON path that does not start with a dollar sign, and quotes the path. SQL's own RAISE works only
// in triggers. A path that is NULL raises nothing, so a row's value may go into one only through hex().
const raiseCall = "json_extract('0', "

// raise spells an expression that raises a signal. The pieces are expressions for its further fields.
func (p *planner) raise(kind SignalKind, pieces ...string) string {
	path := "'" + p.mark + spellFields(string(kind), p.tableName()) + "'"
	for _, piece := range append(pieces, "'"+signalEnd+"'") {
		if piece[0] == '\'' && path[len(path)-1] == '\'' {
			path = path[:len(path)-1] + piece[1:]
		} else {
			path += " || " + piece
		}
	}
	return raiseCall + path + ")"
}

const (
	spared = "spared"
	// emptyPiece spells a field with nothing to say.
	emptyPiece = "'" + fieldSeparator + "'"
)

func reasonPiece(reason rewrite.Reason) string { return "'" + spellFields(reason.String()) + "'" }

// keyPiece spells the fields that name a key. It takes nil for a write that meets rows by no key.
func (p *planner) keyPiece(key *sqlitecatalog.Key) string {
	if key == nil {
		return "'" + spellFields(strconv.Itoa(ConstraintRowid), "", "", "", "rowid") + "'"
	}
	violation := p.violationOf(key)
	rollback := ""
	if p.resolutionFor(key) == sqlitecatalog.Rollback {
		rollback = "rollback"
	}
	name := cmp.Or(key.Index, "rowid")
	return "'" + spellFields(strconv.Itoa(violation.Code), rollback, name, violation.Index) + spellFields(violation.Columns...) + "'"
}

// violationOf returns what SQLite reports of a conflict on the key.
func (p *planner) violationOf(key *sqlitecatalog.Key) Violation {
	if key.Index == "" && !key.Primary {
		return Violation{Code: ConstraintRowid, Columns: []string{"rowid"}}
	}
	violation := Violation{Code: ConstraintUnique}
	if key.Primary {
		violation.Code = ConstraintPrimaryKey
	}
	for _, part := range key.Parts {
		if part.Expr != nil {
			return Violation{Code: violation.Code, Index: key.Index}
		}
		violation.Columns = append(violation.Columns, p.table.Columns[part.Column].Name)
	}
	return violation
}
