package audit

import (
	"cmp"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// relatives answers rewrite.Trace from a catalog that has been read.
type relatives struct {
	*Catalog
	// guesses is set to take a column such as order_id for a key to orders, in a table that declares no foreign key.
	guesses bool
}

func (r relatives) Table(name policy.TableName) (*rewrite.Table, error) {
	t := cmp.Or(r.byName[name], r.byFoldedName[folded(name)])
	if t == nil {
		return nil, nil
	}
	return t.facts(), nil
}

func (r relatives) ForeignKeys(facts *rewrite.Table) (keys []rewrite.ForeignKey, _ error) {
	t := r.byName[facts.Names[0]]
	if r.guesses && len(t.foreignKeys) == 0 {
		return r.guessForeignKeys(t), nil
	}
	for _, key := range t.foreignKeys {
		// The audit reads one MySQL database, and cannot judge a parent in another.
		if r.byName[key.Parent] != nil {
			keys = append(keys, key.ForeignKey)
		}
	}
	return keys, nil
}

// guessForeignKeys goes by names. It gives at most one key to each table, since parent_key can spell no more.
func (c *Catalog) guessForeignKeys(child *table) (keys []rewrite.ForeignKey) {
	for _, column := range child.columns {
		parent, key := c.guessParent(child, column.name)
		if parent == nil || slices.ContainsFunc(keys, func(k rewrite.ForeignKey) bool { return k.Parent == parent.name }) {
			continue
		}
		keys = append(keys, rewrite.ForeignKey{Columns: []string{column.name}, Parent: parent.name, Key: []string{key}})
	}
	return keys
}

// guessParent returns the table that a column is named after, and that table's id.
// Some apps put one prefix before all their tables' names, as in wp_posts and wp_postmeta.
func (c *Catalog) guessParent(child *table, column string) (parent *table, key string) {
	stem, isID := strings.CutSuffix(strings.ToLower(column), "id")
	stem = strings.TrimSuffix(stem, "_")
	if !isID || stem == "" {
		return nil, ""
	}
	prefix := child.name.Name[:strings.IndexByte(child.name.Name, '_')+1]
	for _, name := range []string{stem + "s", stem + "es", strings.TrimSuffix(stem, "y") + "ies", stem} {
		for _, spelling := range []string{prefix + name, name} {
			t := c.byFoldedName[folded(policy.TableName{Schema: child.name.Schema, Name: spelling})]
			if t == nil || t == child || t.view {
				continue
			}
			for _, k := range t.keys {
				if k.isOver([]string{"id"}) || k.isOver([]string{column}) {
					return t, k.parts[0].column
				}
			}
		}
	}
	return nil, ""
}
