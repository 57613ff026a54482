// Package pgcatalog asks a PostgreSQL session about the table that a statement
// names. Asking over the client's own connection needs no credentials, and
// resolves the name as that client's statement will.
package pgcatalog

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/catalog"
	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

// oldestVersion is the first major version whose catalog the queries fit.
const oldestVersion = 10

// Facts are what is known of one table. They never change.
type Facts struct {
	Target *pgrewrite.Target
	// Quiet is set if an INSERT into the table runs no trigger, rule or volatile function of the user's.
	Quiet bool
	// Scoped is set if another role or search path could make the facts wrong.
	Scoped bool
	// Shadowable is set if a new table in an earlier schema of the search path would take the name.
	Shadowable bool
}

// A Server is a session to ask.
type Server interface {
	// Ask runs the queries in one round trip, and sets the Rows of each.
	Ask(queries []*Query) error
	// Transaction says what the proxy has seen of the session's transaction.
	Transaction() Transaction
	// Isolate returns a word that no other transaction gets. The session must
	// forget its facts when this transaction ends, since they are its own.
	Isolate() string
}

// A Transaction is what the proxy has seen of the DDL around one.
type Transaction struct {
	// Altering is set if it has sent DDL, and Overtaken if any session has committed DDL since it began.
	Altering, Overtaken bool
}

// A Query is one question about the catalog.
type Query struct {
	SQL  string
	Args []string
	// Rows is the answer, as text. NULL is empty.
	Rows [][]string

	width int
}

// A Lookup is the catalog.Source for one name at one moment.
type Lookup struct {
	Server Server
	Policy *policy.Policy
	Login  string
	Mode   pglex.Mode
	// Version is the server_version that the server reports.
	Version string
	// Routines may be nil if the facts serve one statement only. Database is this one's key in it.
	Routines *Routines
	Database string

	// resolved is set once head holds the answer to Resolve, which Fetch then need not ask for again.
	resolved bool
	head     head
}

// A head is the row of headQuery. It is nil if there is no such relation.
type head []string

func (h head) is(column int) bool { return h[column] == "t" }

func (h head) version() int {
	version, _ := strconv.Atoi(h[serverVersion]) // the server's own number
	return version
}

// keepsSnapshot reports whether the catalog's tables answer as of the transaction's first query.
func (h head) keepsSnapshot() bool { return !strings.HasPrefix(h[sessionIsolation], "read") }

// Resolve says what a name means to the session now.
func (l *Lookup) Resolve(name policy.TableName) (catalog.Scope, error) {
	if l.unsupported() != "" {
		return catalog.Private, nil
	}
	h, err := l.askHead(name)
	if err != nil {
		return catalog.Private, err
	}
	l.head, l.resolved = h, true
	if h == nil {
		return catalog.Private, nil
	}
	scope := slices.Concat(h[:sessionIsolation], h[sessionScope:])
	// The facts are read in the proxy's idea of the mode, which lags behind the server's within a pipeline.
	scope = append(scope, fmt.Sprint(l.Mode))
	if l.seesOwnCatalog(h) {
		scope = append(scope, l.Server.Isolate(), h[sessionCatalogWrites])
	}
	return catalog.Scope(strings.Join(scope, "\x00")), nil
}

// ProcessID returns the server process that has answered, or "" if none has.
func (l *Lookup) ProcessID() string {
	if l.head == nil {
		return ""
	}
	return l.head[sessionProcess]
}

// seesOwnCatalog reports whether the catalog may look otherwise to this transaction
// than to others. It may have DDL that is not committed, or a snapshot that misses some.
func (l *Lookup) seesOwnCatalog(h head) bool {
	transaction := l.Server.Transaction()
	oldSnapshot := transaction.Overtaken || !h.is(sessionBeganLately) || h.is(relMayBeChanged)
	return transaction.Altering || h[sessionCatalogWrites] != "0" || h.keepsSnapshot() && oldSnapshot
}

// Fetch reads the facts about a name.
func (l *Lookup) Fetch(name policy.TableName) (catalog.Answer[Facts], error) {
	why := l.unsupported()
	if why != "" {
		return catalog.Answer[Facts]{Facts: Facts{Target: pgrewrite.UnreadableTarget(name, l.Policy, why)}, Holds: catalog.InSession}, nil
	}
	r, err := l.read(name)
	if err != nil {
		return catalog.Answer[Facts]{}, err
	}
	if r == nil || r.hidesTenant {
		return catalog.Answer[Facts]{Facts: Facts{Target: pgrewrite.NewTarget(name, nil, l.Policy, l.Login, l.Mode), Scoped: true}, Holds: catalog.Once}, nil
	}
	target := r.target
	answer := catalog.Answer[Facts]{Size: r.size(), Holds: catalog.InScope}
	if r.holdsInAnyScope(name, target) {
		answer.Holds = catalog.InAnyScope
	}
	// With no Resolve before it, the answer would go under a scope that other sessions share.
	if !l.resolved && l.seesOwnCatalog(l.head) {
		l.Server.Isolate()
		answer.Holds = catalog.InSession
	}
	answer.Facts = Facts{
		Target: target, Quiet: !r.runsCode, Scoped: answer.Holds != catalog.InAnyScope,
		Shadowable: name.Schema == "" && r.named[relSchema] != r.named[sessionFirstSchema],
	}
	return answer, nil
}

// read returns nil if there is no such relation.
func (l *Lookup) read(name policy.TableName) (*relation, error) {
	var r *relation
	var err error
	if l.head != nil {
		r, err = l.relation(l.head, 0)
	}
	// A migration may have put another table in the place of the one that the name was resolved to.
	if err == nil && r == nil && (!l.resolved || l.head != nil) {
		l.head, err = l.askHead(name)
		if l.head != nil {
			r, err = l.relation(l.head, 0)
		}
	}
	if err != nil || r == nil {
		return nil, err
	}
	return r, l.bind(r)
}

// bind applies the policy to a relation, and reads the facts that it turns out to need.
func (l *Lookup) bind(r *relation) (err error) {
	relatives := l.relatives()
	r.target, err = pgrewrite.TraceTarget(&r.Table, l.Policy, l.Login, l.Mode, relatives)
	if err != nil {
		return err
	}
	if r.target.Binding().LeftAlone() {
		return l.confirmUnfenced(r)
	}
	relatives.addTo(r)
	err = l.complete(r)
	if err != nil {
		return err
	}
	r.target, err = pgrewrite.TraceTarget(&r.Table, l.Policy, l.Login, l.Mode, relatives)
	return err
}

// unsupported says why the catalog of a server that is too old cannot be read. It is empty for any other.
func (l *Lookup) unsupported() string {
	var major int
	_, err := fmt.Sscanf(l.Version, "%d", &major)
	if err != nil || major >= oldestVersion {
		return ""
	}
	return fmt.Sprintf("the server is PostgreSQL %s, and fenceproxy supports PostgreSQL %d to 18", l.Version, oldestVersion)
}

// confirmUnfenced looks for what could give tenants to a table that shows none: another
// relation of its name, and a column that was added after the transaction's snapshot.
func (l *Lookup) confirmUnfenced(r *relation) error {
	var asking round
	outdated := r.stored.keepsSnapshot() && r.stored.is(relMayBeChanged)
	sameName := asking.addIf(r.named.is(relNameIsShared), 2, sameNameQuery, r.named[relOID])
	// A row type is read from the latest catalog, as the statement's table will be.
	rowType := pglex.QuoteName(r.Stored.Schema) + "." + pglex.QuoteName(r.Stored.Name)
	latest := asking.addIf(outdated && r.stored.is(relNameable), 1,
		"SELECT pg_catalog.json_object_keys(pg_catalog.row_to_json(latest.*)) FROM (SELECT (NULL::"+rowType+").*) latest")
	err := asking.ask(l.Server)
	children := rewrite.FencesChildren(l.Policy)
	for _, row := range sameName.Rows {
		kind, column := row[0], row[1]
		r.sameNameHasTenants = r.sameNameHasTenants || kind == "v" || children || rewrite.MayBeTenant(l.Policy, column)
	}
	r.hidesTenant = outdated && !r.stored.is(relNameable)
	for _, row := range latest.Rows {
		shown := slices.ContainsFunc(r.Columns, func(c *pgrewrite.Column) bool { return c.Name == row[0] })
		r.hidesTenant = r.hidesTenant || !shown && rewrite.MayBeTenant(l.Policy, row[0])
	}
	return err
}

func (l *Lookup) askHead(name policy.TableName) (head, error) {
	var asking round
	query := asking.add(headColumns, headQuery, name.Schema, name.Name)
	err := asking.ask(l.Server)
	if err != nil || len(query.Rows) == 0 {
		return nil, err
	}
	return query.Rows[0], nil
}

// A round is the queries of one round trip.
type round []*Query

// add returns a query, whose rows will have that width.
func (r *round) add(width int, sql string, args ...string) *Query {
	return r.addIf(true, width, sql, args...)
}

// addIf is add for a query that may not be wanted. It then gets no rows.
func (r *round) addIf(wanted bool, width int, sql string, args ...string) *Query {
	query := &Query{SQL: sql, Args: args, width: width}
	if wanted {
		*r = append(*r, query)
	}
	return query
}

// ask runs the queries. After an error none of them has rows.
func (r *round) ask(server Server) error {
	if len(*r) == 0 {
		return nil
	}
	err := server.Ask(*r)
	for _, query := range *r {
		if err == nil && slices.ContainsFunc(query.Rows, func(row []string) bool { return len(row) != query.width }) {
			err = fmt.Errorf("a catalog query did not give %d columns", query.width)
		}
	}
	if err != nil {
		for _, query := range *r {
			query.Rows = nil
		}
	}
	return err
}
