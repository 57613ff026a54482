package mysqlsession

import (
	"errors"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/catalog"
	"github.com/fenceproxy/fenceproxy/internal/mysqlcatalog"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// facts is one session's view of the shared catalog cache, and what the session knows of itself.
//
// A table's name is always looked up with its database, so only three things can make the facts differ between
// sessions: the privileges, the character set of the names, and a temporary table that hides the stored one.
type facts struct {
	catalog.Session[*mysqlrewrite.Target]
	scope   catalog.Scope
	charset string // of the names in that scope

	// statement counts the client's statements, and settingsAt is that count when the settings were last read.
	statement, settingsAt uint64

	// unseenCode is set from when a routine or the like has run until the server has said whether that held DDL.
	unseenCode bool
	ddlCount   uint64
	// own is nil until the session has run DDL. From then on it looks up each name once itself, before it believes
	// what others have found. The value is true if the name was that of a temporary table.
	own map[policy.TableName]bool
	// temporary is the last temporary table that was used. Any other statement may call a function that
	// drops it, and so uncovers a stored table of the same name.
	temporary temporaryTable

	// denied is set once a rewritten statement has failed for want of a privilege.
	denied bool
	// setsTransaction is set once a SET TRANSACTION may be waiting for the next transaction.
	setsTransaction bool
	// levelUnknown is the same, until a write in autocommit has used up whatever was waiting.
	levelUnknown bool
}

type temporaryTable struct {
	name   policy.TableName
	target *mysqlrewrite.Target
	usedAt uint64
}

// maxOwnNames bounds facts.own. Past it the session starts afresh.
const maxOwnNames = 256

// apply notes what a statement that has run may have changed.
func (s *conn) apply(hints mysqlrewrite.Hints) {
	f := &s.facts
	if hints&(mysqlrewrite.ChangesSettings|mysqlrewrite.ChangesTables) != 0 {
		s.settings = nil
		s.settingsEra++
		f.Doubt()
	}
	if hints&mysqlrewrite.ChangesTables != 0 {
		f.unseenCode = true
	}
	if hints&(mysqlrewrite.ChangesTables|mysqlrewrite.SetsTransaction) != 0 {
		f.setsTransaction, f.levelUnknown = true, true
	}
	if hints&mysqlrewrite.ChangesSchema != 0 {
		s.tables.Outdate()
		clear(f.own) // it may have renamed or dropped a temporary table
	}
}

func (f *facts) noteDDLCounts(count uint64, whole bool) {
	if count != f.ddlCount || !whole {
		f.own = map[policy.TableName]bool{}
	}
	f.unseenCode, f.ddlCount = false, count
}

// noteOwn records what the session's own lookup has found under a name.
func (f *facts) noteOwn(name policy.TableName, temporary bool) {
	if f.own == nil && temporary || len(f.own) >= maxOwnNames {
		f.own = map[policy.TableName]bool{}
	}
	if f.own != nil {
		f.own[name] = temporary
	}
}

// mayShare reports whether other sessions' facts about a name hold for this one.
func (f *facts) mayShare(name policy.TableName) bool {
	temporary, lookedUp := f.own[name]
	return f.own == nil || lookedUp && !temporary
}

// known returns the facts about a name if they can be had with no question to the server, and otherwise nil.
func (s *conn) known(name policy.TableName, now time.Time) *mysqlrewrite.Target {
	f := &s.facts
	if f.mayShare(name) {
		target, _ := f.Known(name, s.policy, now)
		return target
	}
	last := &f.temporary
	if last.name != name || f.statement > last.usedAt+1 {
		return nil
	}
	last.usedAt = f.statement
	return last.target
}

// A lookup is the planner's catalog for one making of a plan.
type lookup struct {
	*conn
	// fresh takes nothing from the cache, and cached is set if something was taken from it.
	fresh, cached bool
	// missing is the server's error for a table that is not there.
	missing *mysqlwire.Error

	readUnder *mysqlrewrite.Settings // the statement's
	fetches   int
}

// Target is for the planner.
func (l *lookup) Target(ref mysqlrewrite.Reference) (*mysqlrewrite.Target, error) {
	name, f := ref.Name(), &l.facts
	l.readUnder = ref.Settings()
	if !l.fresh && l.settings != nil && l.readUnder.Charset() == f.charset {
		target := l.known(name, time.Now())
		if target != nil {
			l.cached = true
			return target, nil
		}
	}
	if rewrite.OpaqueAnywhere(l.policy) == rewrite.Unfenced {
		return mysqlrewrite.UnknownTarget(name, l.policy, errors.New("every rule is off")), nil
	}
	target, err := l.find(name)
	if err != nil {
		return l.failed(name, asInterruption(err))
	}
	return target, nil
}

// find takes another session's facts if they hold for this one, and otherwise asks the server.
func (l *lookup) find(name policy.TableName) (*mysqlrewrite.Target, error) {
	err := l.renewScope()
	if err != nil {
		return nil, err
	}
	f, fetches := &l.facts, l.fetches
	trusts := !l.fresh && f.mayShare(name)
	target, err := f.Lookup(name, l.policy, time.Now(), l)
	switch {
	case err != nil, l.fetches > fetches:
		return target, err
	case trusts:
		l.cached = true
		return target, nil
	}
	f.Disprove(name)
	return f.Lookup(name, l.policy, time.Now(), l)
}

// renewScope reads the settings again, unless that was done for this statement. A function or a trigger can
// change the role, and the variables that cut or garble the catalog's answers.
func (l *lookup) renewScope() error {
	f := &l.facts
	if l.settings == nil || f.settingsAt != f.statement {
		_, err := l.readSettings()
		if err != nil {
			return err
		}
	}
	f.charset = l.readUnder.Charset()
	scope := catalog.Scope(l.settings.Grantee() + f.charset)
	if scope != f.scope {
		f.scope = scope
		f.Forget()
	}
	return nil
}

// Resolve is for the cache.
func (l *lookup) Resolve(name policy.TableName) (catalog.Scope, error) {
	if l.facts.own[name] {
		return catalog.Private, nil
	}
	return l.facts.scope, nil
}

// Fetch is for the cache.
func (l *lookup) Fetch(name policy.TableName) (answer catalog.Answer[*mysqlrewrite.Target], err error) {
	l.fetches++
	table, err := l.readTable(name, l.readUnder, l.facts.denied)
	if err != nil {
		return answer, err
	}
	target := mysqlrewrite.NewTarget(mysqlrewrite.TableOf(table), l.readUnder, l.policy, l.role)
	l.client.Report.Bound(target.Binding())
	answer = catalog.Answer[*mysqlrewrite.Target]{Facts: target, Size: 3 * table.Size(), Holds: catalog.InScope}
	f := &l.facts
	f.noteOwn(name, table.Temporary)
	switch {
	case table.Temporary:
		f.temporary = temporaryTable{name, target, f.statement}
		answer.Holds = catalog.Once
	case table.FromSnapshot:
		answer.Holds = catalog.InSession
	}
	return answer, nil
}

// failed turns a lookup's error into a table that cannot be read, where the planner may go on with that.
// Nothing is remembered of it. Any other error is the client's.
func (l *lookup) failed(name policy.TableName, err error) (*mysqlrewrite.Target, error) {
	e, _ := serverError(err)
	switch {
	case endsStatement(err):
		return nil, err
	case errors.Is(err, mysqlcatalog.ErrDenied), !rewrite.MayEnforce(l.policy, name):
	case faultsText(e):
		l.missing = e
	default:
		return nil, err
	}
	return mysqlrewrite.UnknownTarget(name, l.policy, err), nil
}

// endsStatement reports whether an error in a question of the proxy's must be the client's even where the policy
// only observes: the connection is lost, somebody has killed the client's statement, or its transaction is gone.
func endsStatement(err error) bool {
	return ignoreServerError(err) != nil || hasCode(err, mysqlwire.CodeInterrupted, mysqlwire.CodeDeadlock, mysqlwire.CodeShutdown, mariaKilled)
}

// asInterruption gives an answer that was cut short the error of the KILL QUERY that has caused it.
func asInterruption(err error) error {
	if errors.Is(err, mysqlcatalog.ErrCutShort) {
		return &mysqlwire.Error{Code: mysqlwire.CodeInterrupted, State: "70100", Message: "Query execution was interrupted"}
	}
	return err
}
