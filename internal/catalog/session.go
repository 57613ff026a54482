package catalog

import (
	"fmt"
	"time"

	"github.com/fenceproxy/fenceproxy/policy"
)

// maxNames bounds what one session remembers. Past it the session starts afresh.
const maxNames = 256

// A Session is one connection's view of a Cache. It is not safe for concurrent use.
type Session[T any] struct {
	cache           *Cache[T]
	upstream, login string
	entries         map[policy.TableName]entry[T]
	// doubts counts the calls of Doubt.
	doubts uint64
}

// An entry is what a session knows of one name.
type entry[T any] struct {
	scope Scope
	// resolved is the session's count of doubts when it learnt the scope.
	resolved uint64
	record   *record[T]
}

// Session returns the view of one login's connection to one server.
func (c *Cache[T]) Session(upstream, login string) Session[T] {
	return Session[T]{cache: c, upstream: upstream, login: login}
}

// Doubt notes that code which the proxy cannot see may have run in the session.
func (s *Session[T]) Doubt() { s.doubts++ }

// Forget notes that the session has certainly changed its own tables, path, role or character set.
// Even the facts that hold in any scope are then looked up again.
func (s *Session[T]) Forget() {
	s.Doubt()
	s.entries = nil
}

// Disprove notes that the server has shown the facts about a name to be stale. No session uses them again.
func (s *Session[T]) Disprove(name policy.TableName) {
	e, found := s.entries[name]
	if found {
		e.record.disproved.Store(true)
	}
}

// Known returns the facts about a name if they can be had with no question to the server.
// A plan made from them holds for as long as Known returns the same ones.
func (s *Session[T]) Known(name policy.TableName, p *policy.Policy, now time.Time) (facts T, known bool) {
	e, found := s.entries[name]
	if !found {
		return facts, false
	}
	if !s.serves(e.record, p, now) {
		e.record = s.shared(name, e.scope, p)
		if !s.serves(e.record, p, now) {
			return facts, false
		}
		s.entries[name] = e
	}
	if e.resolved != s.doubts && e.record.Holds != InAnyScope {
		return facts, false
	}
	return e.record.Facts, true
}

// Lookup returns the facts about a name, and asks the source for what is not known.
// now must not be later than the moment at which the source would be asked.
func (s *Session[T]) Lookup(name policy.TableName, p *policy.Policy, now time.Time, source Source[T]) (T, error) {
	facts, known := s.Known(name, p, now)
	if known {
		return facts, nil
	}
	// The session may come to doubt while the source waits for the server. The scope is then doubted from the start.
	doubts := s.doubts
	scope, own, err := s.resolve(name, source)
	if err != nil {
		return facts, err
	}
	r := own
	if !s.serves(r, p, now) {
		r = s.shared(name, scope, p)
	}
	if !s.serves(r, p, now) && !s.leftToAnother(r, p, now) {
		r, err = s.fetch(name, scope, p, now, source)
		if err != nil {
			return facts, err
		}
	}
	s.remember(name, entry[T]{scope: scope, resolved: doubts, record: r})
	return r.Facts, nil
}

// resolve returns the name's scope, and the record that the session has for that scope, if any.
func (s *Session[T]) resolve(name policy.TableName, source Source[T]) (Scope, *record[T], error) {
	e, found := s.entries[name]
	if found && e.resolved == s.doubts {
		return e.scope, e.record, nil
	}
	scope, err := source.Resolve(name)
	// Facts that are the session's own may be of a table that the unseen code has altered.
	if err != nil || !found || scope != e.scope || scope == Private || e.record.Holds < InScope {
		return scope, nil, err
	}
	return scope, e.record, nil
}

// serves reports whether a record, which may be nil, can be used as it is.
func (s *Session[T]) serves(r *record[T], p *policy.Policy, now time.Time) bool {
	return r != nil && r.valid(p, s.cache.generation.Load(), now) && !r.due(now)
}

// leftToAnother takes on the renewal of a record that is due, and reports whether another session had done so first.
func (s *Session[T]) leftToAnother(r *record[T], p *policy.Policy, now time.Time) bool {
	return r != nil && r.valid(p, s.cache.generation.Load(), now) && r.renewing.Swap(true)
}

// shared returns the latest record of any session with that scope, or nil.
func (s *Session[T]) shared(name policy.TableName, scope Scope, p *policy.Policy) *record[T] {
	if scope == Private {
		return nil
	}
	r, _ := s.cache.records.Get(s.key(name, scope, p), p.Limits.CacheSize)
	return r
}

func (s *Session[T]) fetch(name policy.TableName, scope Scope, p *policy.Policy, now time.Time, source Source[T]) (*record[T], error) {
	// The generation is read first, so that DDL which passes during the fetch outdates its answer.
	generation := s.cache.generation.Load()
	answer, err := source.Fetch(name)
	if err != nil {
		return nil, err
	}
	if scope == Private {
		answer.Holds = min(answer.Holds, InSession)
	}
	ttl := p.Limits.CatalogTTL
	r := &record[T]{Answer: answer, policy: p, generation: generation, renewAt: now.Add(ttl), expires: now.Add(ttl)}
	if answer.Holds >= InScope {
		r.renewAt = now.Add(ttl - ttl/8)
		s.cache.records.Put(s.key(name, scope, p), r, answer.Size, p.Limits.CacheSize)
	}
	return r, nil
}

func (s *Session[T]) remember(name policy.TableName, e entry[T]) {
	if e.record.Holds == Once {
		delete(s.entries, name)
		return
	}
	_, replaces := s.entries[name]
	if s.entries == nil || !replaces && len(s.entries) >= maxNames {
		s.entries = map[policy.TableName]entry[T]{}
	}
	s.entries[name] = e
}

// key quotes each part, so that no two sets of them give the same bytes.
// The policy is part of it, since listeners and roles can each have their own at one time.
func (s *Session[T]) key(name policy.TableName, scope Scope, p *policy.Policy) []byte {
	return fmt.Appendf(nil, "%p%q%q%q%q%q", p, s.upstream, s.login, scope, name.Schema, name.Name)
}
