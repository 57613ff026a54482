// Package catalog keeps what servers have said about their tables, for every dialect and every connection.
//
// It has one rule: code that the proxy cannot see may have changed how names and roles resolve.
// A session calls Doubt whenever such code may have run. Before a name is used again, its dialect
// is then asked what the name now means, unless the facts hold whatever it means.
//
// Two things are kept apart for that. A Scope is one session's answer to "what does this name
// mean, and for whom". It lasts until the session doubts it. Facts are what the catalog says
// within a scope. They last until limits.catalog_ttl, a reload, or DDL through this proxy,
// and serve every session that has the same scope.
package catalog

import (
	"sync/atomic"
	"time"

	"github.com/fenceproxy/fenceproxy/internal/cache"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A Source asks one session's server. T is a dialect's facts about a table, with the policy bound to them.
// An error from either method goes to the caller of Lookup, and nothing is remembered of it.
type Source[T any] interface {
	// Resolve says what the name means to the session now. It should cost a round trip at most.
	Resolve(name policy.TableName) (Scope, error)
	// Fetch reads the facts.
	Fetch(name policy.TableName) (Answer[T], error)
}

// A Scope stands for all that decides what a name means and what the catalog shows of it, such as
// the database, the role and the search path. Sessions of one login on one server whose scopes
// are equal must get the same facts for the name, now and after any DDL.
type Scope string

// Private is the scope of a name for which other sessions' facts may be wrong: that of a
// temporary table, or any name while the session has DDL that is not yet committed.
const Private Scope = ""

// An Answer is the facts about one table. They never change, so sessions can share them with no lock.
type Answer[T any] struct {
	Facts T
	Size  int // about how many bytes they take
	Holds Holds
}

// Holds says how far an answer can be trusted.
type Holds uint8

// The reaches of an answer, from the least.
const (
	// Once is for the statement in hand only, as when there is no such table.
	Once Holds = iota
	// InSession keeps it from other sessions, as when an old snapshot may have shaped it.
	InSession
	// InScope is for every session with the same scope.
	InScope
	// InAnyScope is InScope for facts that no change of path or role would make wrong. Doubt leaves them be.
	InAnyScope
)

// A Cache holds the facts that one dialect's sessions share. Its zero value is ready, and it is safe for concurrent use.
type Cache[T any] struct {
	records cache.Cache[*record[T]]
	// generation counts the times that DDL has passed through the proxy.
	generation atomic.Uint64
}

// Outdate drops every session's facts. Call it once DDL has taken effect for all, and before its client hears so.
func (c *Cache[T]) Outdate() { c.generation.Add(1) }

// A record is an answer, and the terms on which it was fetched.
type record[T any] struct {
	Answer[T]
	policy     *policy.Policy
	generation uint64
	// renewAt comes a little before expires. See due.
	renewAt, expires time.Time

	renewing, disproved atomic.Bool
}

func (r *record[T]) valid(p *policy.Policy, generation uint64, now time.Time) bool {
	return r.policy == p && r.generation == generation && now.Before(r.expires) && !r.disproved.Load()
}

// due reports whether the record is near its end and nobody is fetching the next. One
// session renews it while the others go on with it, so a busy pool does not ask all at once.
func (r *record[T]) due(now time.Time) bool {
	return !now.Before(r.renewAt) && !r.renewing.Load()
}
