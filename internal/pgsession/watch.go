package pgsession

import (
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// A watch follows one message that the proxy has changed or must remember. It
// turns the errors that guards raise into what the client should see.
type watch struct {
	c     *conn
	plans []*pgrewrite.Plan
	// splice is the text that was sent, if it differs from the client's.
	splice   *pgrewrite.Splice
	encoding pglex.Encoding
	undo     []change
	// begins is set for a client's BEGIN that takes over the proxy's transaction.
	begins bool
	// standsIn is set for a hot statement in the place of a Query, which has no parameters.
	standsIn bool
	// instead, if not nil, replaces the error that the request is meant to raise.
	instead *pgwire.Notice
}

func (w *watch) Amend(n *pgwire.Notice) pgwire.Amendment {
	if len(w.undo) == 1 && w.undo[0].name == "" && n.SeverityUnlocalized == "ERROR" {
		// A Parse that fails has dropped the old unnamed statement. One that is skipped has not.
		w.undo[0].from = nil
	}
	if !w.standsIn || n.Where == "" {
		return w.amend(n)
	}
	n.Where = pglex.WithoutParameters(n.Where)
	return max(w.amend(n), pgwire.Changed)
}

func (w *watch) amend(n *pgwire.Notice) pgwire.Amendment {
	rewriter := w.c.rewriter
	rejected := slices.IndexFunc(w.plans, func(p *pgrewrite.Plan) bool { return p.Rejection != nil })
	marked := n.Code == pgwire.InvalidText && rewriter.Marked(n.Message)
	switch {
	case w.begins && n.Code == pgwire.ActiveTransaction && n.SeverityUnlocalized == "WARNING":
		return pgwire.Dropped
	case marked && w.instead != nil:
		*n = *w.instead
		return pgwire.Changed
	case rejected >= 0 && (marked && rewriter.IsRejection(n.Message) ||
		// In a Parse, the statement that is put in front of a rejected one makes two.
		n.Code == pgwire.SyntaxError && n.Routine == "exec_parse_message"):
		w.c.asRejection(n, w.plans[rejected])
		return pgwire.Changed
	case marked:
		w.refuse(n)
		return pgwire.Changed
	}
	for _, plan := range w.plans {
		violation := denial(plan, n)
		if violation != nil && plan.MayRefuse() {
			return pgwire.Dropped // verify is waiting for the statement, and gives the answer.
		}
		if violation != nil {
			w.c.client.Report.Refusal(w.c.origin(plan.Skeleton), violation.Refusal, policy.Enforce)
			asViolation(n, violation).Where = ""
			return pgwire.Changed
		}
	}
	w.c.facts.suspect(n.Code, w.plans)
	amendment := pgwire.Unchanged
	if w.splice != nil && n.Position > 0 {
		n.Position, amendment = int32(w.splice.Position(int(n.Position), w.encoding)), pgwire.Changed
	}
	if w.splice != nil && (rewriter.Marked(n.Where) || rewriter.Marked(n.InternalQuery)) {
		n.Where, n.InternalQuery, amendment = w.splice.Restore(n.Where), w.splice.Restore(n.InternalQuery), pgwire.Changed
	}
	if rewriter.Marked(n.Where) {
		n.Where, amendment = "", pgwire.Changed // It quotes a recheck.
	}
	return amendment
}

func (w *watch) refuse(n *pgwire.Notice) {
	violation, skeleton := new(pgrewrite.Violation), ""
	for _, plan := range w.plans {
		v, ok := plan.Violation(n.Message)
		if ok {
			violation, skeleton = v, plan.Skeleton
			break
		}
	}
	if violation.Rejection != nil {
		w.c.asRejection(n, &pgrewrite.Plan{Skeleton: skeleton, Rejection: violation.Rejection})
		return
	}
	w.c.client.Report.Refusal(w.c.origin(skeleton), violation.Refusal, policy.Enforce)
	if w.c.rewriter.Marked(n.Where) {
		n.Where = "" // Within a DO block, the context quotes the guard.
	}
	asViolation(n, violation)
}

// denial returns the violation that a permission error may stand for.
func denial(plan *pgrewrite.Plan, n *pgwire.Notice) *pgrewrite.Violation {
	if n == nil || n.Code != pgwire.NoPrivilege || n.Routine != "ExecWithCheckOptions" {
		return nil
	}
	return plan.Denial(n.Message, n.Where)
}

func (w *watch) Abandon(completed int) {
	for _, change := range slices.Backward(w.undo) {
		if change.position >= completed {
			w.c.statements.revert(change)
		}
	}
}

func newError() *pgwire.Notice {
	return &pgwire.Notice{Severity: "ERROR", SeverityUnlocalized: "ERROR"}
}

// asViolation makes an error into the server's own unique violation, or for a permit its permission error. Its severity and context stay.
func asViolation(n *pgwire.Notice, v *pgrewrite.Violation) *pgwire.Notice {
	if v.Denied {
		*n = pgwire.Notice{
			Severity: n.Severity, SeverityUnlocalized: n.SeverityUnlocalized, Where: n.Where,
			Code: pgwire.NoPrivilege, Message: rewrite.PermissionDenied(v.Table.Name),
		}
		return n
	}
	*n = pgwire.Notice{
		Severity: n.Severity, SeverityUnlocalized: n.SeverityUnlocalized, Where: n.Where,
		Code: pgwire.UniqueViolation, Message: v.Message(), Detail: v.Detail,
		SchemaName: v.Table.Schema, TableName: v.Table.Name, ConstraintName: v.Constraint,
		File: "nbtinsert.c", Routine: "_bt_check_unique",
	}
	return n
}

// asRejection makes an error into a rejection, and reports it.
func (c *conn) asRejection(n *pgwire.Notice, plan *pgrewrite.Plan) *pgwire.Notice {
	c.client.Report.Opaque(c.origin(plan.Skeleton), plan.Rejection, rewrite.Rejected)
	*n = pgwire.Notice{
		Severity: n.Severity, SeverityUnlocalized: n.SeverityUnlocalized,
		Code: pgwire.FeatureNotSupported, Message: plan.Rejection.Error(),
	}
	return n
}
