package mysqlsession

import (
	"errors"
	"fmt"
	"time"

	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// maxTargets bounds the tables that one session remembers.
const maxTargets = 256

// A catalog is what one session knows of its tables. It is dropped whole on a reload,
// on DDL through this proxy, and when its oldest entry is limits.catalog_ttl old.
type catalog struct {
	targets map[string]*mysqlrewrite.Target
	era     int // counts the times that it was dropped
	expires time.Time
	schema  uint64
	// private is set once the session may have temporary tables or roles of its own.
	// Until then it shares what it learns with the other sessions of its login.
	private bool
	// failure is why the last lookup failed, if it did.
	failure *mysqlwire.Error

	key   []byte
	fresh bool // take nothing from other sessions
}

type sharedTable struct {
	*mysqlrewrite.Table
	fetched time.Time
	schema  uint64
}

func (c *catalog) clear() {
	c.targets, c.failure = nil, nil
	c.era++
}

// refreshCatalog drops the catalog if it is stale.
func (s *conn) refreshCatalog(now time.Time) {
	c := &s.catalog
	if schema := s.schema.Load(); schema != c.schema || c.targets != nil && (now.After(c.expires) || len(c.targets) > maxTargets) {
		c.schema = schema
		c.clear()
	}
}

// Target looks a table up, unless the session knows it.
func (s *conn) Target(ref mysqlrewrite.Reference) (*mysqlrewrite.Target, error) {
	c := &s.catalog
	c.key = ref.AppendKey(c.key[:0])
	if target := c.targets[string(c.key)]; target != nil {
		return target, nil
	}
	table, err := s.table(ref, c.fresh)
	var target *mysqlrewrite.Target
	expires := table.fetched.Add(s.policy.Limits.CatalogTTL)
	if err == nil {
		target = mysqlrewrite.NewTarget(table.Table, ref.Settings(), s.policy, s.role)
	} else if e, ok := serverError(err); ok || errors.Is(err, mysqlrewrite.ErrDenied) {
		target, expires, c.failure = mysqlrewrite.UnknownTarget(ref.Name(), s.policy, err), time.Time{}, e
	} else {
		return nil, err
	}
	s.client.Report.Bound(target.Binding())
	if c.targets == nil || expires.Before(c.expires) {
		c.expires = expires
	}
	if c.targets == nil {
		c.targets = map[string]*mysqlrewrite.Target{}
	}
	c.targets[string(c.key)] = target
	return target, nil
}

func (s *conn) table(ref mysqlrewrite.Reference, fresh bool) (sharedTable, error) {
	c, limits := &s.catalog, &s.policy.Limits
	key := fmt.Appendf(nil, "%s\x00%s\x00%s", s.client.Endpoint.Upstream, s.relay.Identity.User, c.key)
	table, found := s.tables.Get(key, limits.CacheSize)
	if found && !fresh && !c.private && table.schema == c.schema && time.Since(table.fetched) < limits.CatalogTTL {
		return table, nil
	}
	table = sharedTable{fetched: time.Now(), schema: c.schema}
	err := s.within(ref.Settings().ForCatalog(), func() (err error) {
		table.Table, err = mysqlrewrite.Lookup(s.askCatalog, ref.Name())
		return err
	})
	if err == nil && !c.private {
		s.tables.Put(key, table, table.Size(), limits.CacheSize)
	}
	return table, err
}

func (s *conn) askCatalog(sql string) ([][]string, error) {
	reply, err := s.exec(sql)
	if e, ok := serverError(err); ok && denies(e) {
		return nil, fmt.Errorf("%w: %w", mysqlrewrite.ErrDenied, e)
	} else if err != nil {
		return nil, err
	}
	return reply.Rows(), nil
}
