package mysqlcatalog

import (
	"errors"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
)

// maxCascadeTables bounds the walk of TraceCascades.
const maxCascadeTables = 32

// FollowsParents reports whether a foreign key lets a write to another table delete or change the table's rows.
func (t *Table) FollowsParents() bool { return len(t.cascadesFrom) > 0 }

// TraceCascades sets CascadesBack on a table that has just been looked up. It asks nothing about one with no
// cascading foreign key. A path that the login cannot follow to its end may lead back.
func (t *Table) TraceCascades(ask Querier, session Session) error {
	q := questions{Session: session, ask: ask}
	ancestors := slices.Clone(t.cascadesFrom)
	for i := 0; i < len(ancestors); i++ {
		name := ancestors[i]
		if sameName(name.Schema, t.Names[0].Schema) && sameName(name.Name, t.Names[0].Name) || i == maxCascadeTables {
			t.CascadesBack = true
			return nil
		}
		parent, err := q.definitionAlone(name)
		switch {
		case errors.Is(err, ErrMissing):
			continue
		case errors.Is(err, ErrDenied), err == nil && parent.Temporary:
			t.CascadesBack = true
			return nil
		case err != nil:
			return err
		}
		for _, next := range parent.cascadesFrom {
			if !slices.Contains(ancestors, next) {
				ancestors = append(ancestors, next)
			}
		}
	}
	return nil
}

func (q questions) definitionAlone(name policy.TableName) (*Table, error) {
	rows, err := q.ask(showDefinition(name))
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 || len(rows[0]) < 2 {
		return nil, ErrCutShort
	}
	t := &Table{Names: []policy.TableName{name}}
	t.decodeDefinition(rows[0][1], q.printed())
	return t, nil
}

// takeActions steps over a foreign key's ON DELETE and ON UPDATE, and reports whether one of them changes rows.
func takeActions(c *mysqllex.Cursor) (cascades bool) {
	for c.IsAny("on", "delete", "update", "restrict", "no", "action", "cascade", "set", "null", "default") {
		cascades = cascades || c.IsAny("cascade", "set")
		c.Next()
	}
	return cascades
}
