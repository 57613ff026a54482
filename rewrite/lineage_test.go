package rewrite

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/tenant"
)

const children = "children = 'fence'\n"

// A schema is a catalog for Trace. Each table is a list of columns. "a>t" refers to t.id, "a+b>t" to t's id and
// region, and "!" ends one that is NOT NULL. The login cannot read one that starts with "-". "rls" and "partial" mark the table.
type schema struct {
	tables map[string]string
	asked  []string
	err    error
}

func (s *schema) Table(name policy.TableName) (*Table, error) {
	s.asked = append(s.asked, name.Name)
	words, found := s.tables[name.Name]
	if !found {
		return nil, s.err
	}
	table := plainTable(name.Name, "id", "region")
	for word := range strings.FieldsSeq(words) {
		columns, _, _ := strings.Cut(strings.Trim(word, "-!"), ">")
		for column := range strings.SplitSeq(columns, "+") {
			table.Columns = append(table.Columns, Column{
				Name: column, Shown: []string{column}, NotNull: strings.HasSuffix(word, "!"), Unreadable: strings.HasPrefix(word, "-"),
			})
		}
		table.RowSecurity = table.RowSecurity || word == "rls"
		if word == "partial" {
			table.Sight = Partial
		}
	}
	return table, s.err
}

func (s *schema) ForeignKeys(table *Table) (keys []ForeignKey, _ error) {
	s.asked = append(s.asked, "keys of "+table.stored())
	for word := range strings.FieldsSeq(s.tables[table.stored()]) {
		columns, parent, refers := strings.Cut(strings.Trim(word, "-!"), ">")
		if refers {
			key := ForeignKey{Columns: strings.Split(columns, "+"), Parent: policy.TableName{Schema: "crm", Name: parent}}
			key.Key = []string{"id", "region"}[:len(key.Columns)]
			keys = append(keys, key)
		}
	}
	return keys, nil
}

// bindLines traces and binds the table named lines, beside orders and products, which have tenants, and countries, which has none.
func bindLines(t *testing.T, keys string, tables map[string]string) (*Binding, *schema) {
	t.Helper()
	s := &schema{tables: map[string]string{"orders": "org_id", "products": "org_id", "countries": ""}}
	for name, words := range tables {
		s.tables[name] = words
	}
	p := parse(t, keys)
	table, _ := s.Table(policy.TableName{Name: "lines"})
	s.asked = nil
	if err := Trace(table, p, s); err != nil {
		t.Fatal(err)
	}
	return Bind(table, p, p.Role("app")), s
}

func describeParents(parents []Parent, child *Table) string {
	var ways []string
	for _, parent := range parents {
		var columns []string
		for _, column := range parent.Columns {
			columns = append(columns, child.Columns[column].Name)
		}
		way := strings.Join(columns, "+") + ">" + parent.Parent.stored()
		if !parent.Declared {
			way += " undeclared"
		}
		if parent.Tenant == NoColumn {
			way += "(" + describeParents(parent.Parents, parent.Parent) + ")"
		}
		ways = append(ways, way)
	}
	return strings.Join(ways, ", ")
}

func describeLineages(b *Binding) string {
	if b.obstacle != nil {
		return b.obstacle.Why
	}
	var all []string
	for _, lineage := range b.Lineages {
		text := lineage.Column + ": " + describeParents(lineage.Parents, b.Table)
		if lineage.Uncertain {
			text += ", uncertain"
		}
		all = append(all, text)
	}
	return strings.Join(all, "; ")
}

func TestHowAChildGetsItsTenant(t *testing.T) {
	type tables = map[string]string
	const entry = "[[table]]\nname = 'lines'\n"
	two := tables{"lines": "o>orders p>products c>countries"}
	for _, c := range []struct {
		name, keys string
		tables     tables
		want       string
	}{
		{name: "off by default", tables: two},
		{name: "every key that leads to a tenant", keys: children, tables: two, want: "org_id: o>orders, p>products"},
		{name: "no key leads to one", keys: children, tables: tables{"lines": "c>countries up>lines"}},
		{name: "a table with a tenant column is no child", keys: children, tables: tables{"lines": "org_id o>orders"}},
		{name: "a parent that is off", keys: children + "[[table]]\nname = 'products'\nmode = 'off'", tables: two, want: "org_id: o>orders"},
		{name: "parent picks a key", keys: entry + "parent = 'P'", tables: two, want: "org_id: p>products"},
		{name: "parent beside a tenant column", keys: entry + "parent = 'o'", tables: tables{"lines": "org_id o>orders"}, want: "org_id: o>orders"},
		{name: "parent picks a composite key", keys: entry + "parent = 'r'", tables: tables{"lines": "o+r>orders"}, want: "org_id: o+r>orders"},
		{
			name: "parent_key", keys: entry + "parent = ['o', 'r']\nparent_key = ['orders.ID', 'orders.region']",
			tables: tables{"lines": "o r p>products"}, want: "org_id: o+r>orders undeclared",
		},
		{name: "a glob covers tables with no such column", keys: "[[table]]\nname = 'l*'\nparent = 'x'", tables: two},
		{
			name: "through a table that is not fenced itself", keys: entry + "parent = 'b'",
			tables: tables{"lines": "b>boxes", "boxes": "c>countries o>orders p>products"}, want: "org_id: b>boxes(o>orders, p>products)",
		},
		{
			name: "an ancestor's sure key is enough", keys: children,
			tables: tables{"lines": "b>boxes", "boxes": "o>orders p>products!"}, want: "org_id: b>boxes(p>products)",
		},
		{
			name: "an ancestor's own parent", keys: children + "[[table]]\nname = 'boxes'\nparent = 'o'",
			tables: tables{"lines": "b>boxes", "boxes": "o>orders p>products!"}, want: "org_id: b>boxes(o>orders)",
		},
		{
			name: "each tenant column has a lineage", keys: children,
			tables: tables{"lines": "o>orders t>tasks", "tasks": "team_id org_id"}, want: "org_id: o>orders, t>tasks; team_id: t>tasks",
		},
		{name: "a key to the table itself", keys: children, tables: tables{"lines": "up>lines! o>orders!"}, want: "org_id: up>lines(o>orders), o>orders"},
		{
			name: "a cycle", keys: children,
			tables: tables{"lines": "b>boxes", "boxes": "first>lines o>orders!"}, want: "org_id: b>boxes(o>orders)",
		},
		{
			name: "a tree whose root alone has a parent", keys: children, tables: tables{"lines": "o>orders up>lines"},
			want: "org_id: o>orders" + strings.Repeat(", up>lines(o>orders", maxLaps) + strings.Repeat(")", maxLaps) + ", uncertain",
		},
		{name: "row-level security on a parent", keys: children, tables: tables{"lines": "t>tasks", "tasks": "org_id rls"}, want: "org_id: t>tasks, uncertain"},
		{
			name: "parent names no key", keys: entry + "parent = 'o'", tables: tables{"lines": "o"},
			want: "lines has no foreign key on o, which the policy names as its parent; parent_key can stand in for one",
		},
		{
			name: "parent leads to no tenant", keys: entry + "parent = 'c'", tables: two,
			want: "the parent that the policy names for lines leads to no tenant column",
		},
		{
			name: "parent_key names no column", keys: entry + "parent = 'o'\nparent_key = 'orders.uid'", tables: two,
			want: "the login sees no key from lines [o] to orders [uid]",
		},
		{
			name: "a parent that the login cannot see", keys: children, tables: tables{"lines": "s>secrets"},
			want: "the login cannot see all of secrets, which may hold the tenant of lines; grant it SELECT, or name another parent",
		},
		{
			name: "a parent that it sees in part", keys: children, tables: tables{"lines": "b>boxes", "boxes": "s>secrets", "secrets": "partial"},
			want: "the login cannot see all of secrets, which may hold the tenant of boxes; grant it SELECT, or name another parent",
		},
		{name: "an unseen parent that is off", keys: children + "[[table]]\nname = 'secrets'\nmode = 'off'", tables: tables{"lines": "s>secrets"}},
		{
			name: "a tenant column that it cannot read", keys: children, tables: tables{"lines": "t>tasks", "tasks": "-org_id"},
			want: "the login needs SELECT on tasks.org_id, by which a row's tenant is found",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			b, _ := bindLines(t, c.keys, c.tables)
			if got := describeLineages(b); got != c.want {
				t.Errorf("\n got %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestTraceAsksOnlyWhatItNeeds(t *testing.T) {
	tables := map[string]string{"lines": "a>orders b>orders up>lines", "orders": "org_id c>countries"}
	for keys, want := range map[string][]string{"": nil, children: {"keys of lines", "orders"}} {
		if _, s := bindLines(t, keys, tables); !slices.Equal(s.asked, want) {
			t.Errorf("under %q it asked for %q, want %q", keys, s.asked, want)
		}
	}
}

func TestAChildThatWasNotTracedFailsClosed(t *testing.T) {
	if bind(t, children, plainTable("lines", "id")).LeftAlone() {
		t.Error("it is left alone")
	}
	killed := errors.New("killed")
	s := &schema{tables: map[string]string{"lines": "o>orders"}, err: killed}
	if err := Trace(plainTable("lines", "o"), parse(t, children), s); !errors.Is(err, killed) {
		t.Errorf("got %v, want the catalog's error", err)
	}
}

func TestATangledSchemaHasABoundedLineage(t *testing.T) {
	ladder, chain := map[string]string{"lines": "a>t0 b>t0", "t40": "org_id"}, map[string]string{"lines": "a>t0"}
	for i := range 40 {
		ladder[fmt.Sprint("t", i)] = fmt.Sprintf("a>t%[1]d b>t%[1]d", i+1)
	}
	for i := range 2 * maxAncestors {
		chain[fmt.Sprint("t", i)] = fmt.Sprintf("a>t%d", i+1)
	}
	for _, tables := range []map[string]string{ladder, chain} {
		b, _ := bindLines(t, children, tables)
		if got := describeLineages(b); !strings.HasSuffix(got, "name the one to follow with parent") {
			t.Errorf("got %.200s", got)
		}
	}
	b, _ := bindLines(t, children, map[string]string{"lines": "left>lines right>lines o>orders"})
	if len(b.Lineages) != 1 || !b.Lineages[0].Uncertain || b.obstacle != nil {
		t.Errorf("two keys to the table itself give %.200s", describeLineages(b))
	}
}

func TestDecidingAboutAChild(t *testing.T) {
	const (
		note ColumnID = iota + 2
		order
		orderRegion
	)
	const same, strict, updates = "inline; refuse unless same parent's(org_id)", "other_tenant = 'strict'\n", "updates = 'fence'\n"
	const keeps = " and keeps parent's(org_id)"
	byKey := func(columns ...ColumnID) Write {
		return Write{Kind: Skip, Route: ByNamedKey, Keys: []Key{{Columns: columns}}, Can: canAll}
	}
	for _, c := range []struct {
		name, keys string
		write      Write
		caller     tenant.Caller
		want       string
	}{
		{name: "a merge", write: write(Merge, sent(note)), caller: bolt, want: same},
		{name: "it takes the sent key", write: write(Merge, sent(order), sent(orderRegion)), want: same},
		{name: "it takes half of the sent key", write: write(Merge, sent(order)), want: same + keeps},
		{name: "it computes a key", write: write(Merge, other(order), sent(order), sent(orderRegion)), want: same + keeps},
		{
			name: "an unscoped merge keeps the owner", keys: "unscoped = 'merge'", write: write(Merge, sent(order), sent(orderRegion)),
			want: "inline; refuse unless same parent's(org_id or unscoped)" + keeps,
		},
		{name: "an insert-only key", keys: "insert_only = ['o', 'r']", write: write(Merge, other(order)), want: same + "; voids [0]; keeps [o]"},
		{name: "a key that holds the parent's", write: byKey(orderRegion, order, note), want: "inline; trusts keys"},
		{name: "a key that holds half of it", write: byKey(order, note), want: same},
		{name: "other_tenant", keys: "other_tenant = 'refuse'", write: write(Replace), caller: bolt, want: same + " and caller's parent's(org_id)"},
		{name: "a bound", keys: updates, write: write(Delete), caller: bolt, want: "inline; pass over unless caller's parent's(org_id)"},
		{name: "a move with no tenant", keys: updates, write: write(Update, other(order)), want: "inline; pass over unless assigned parent's(org_id)"},
		{name: "a strict INSERT", keys: strict, write: write(Insert), caller: bolt, want: "inline; permits sent parent's(org_id) or foreign_parent"},
		{
			name: "a strict move", keys: strict, write: write(Update, other(order)), caller: bolt,
			want: "inline; permits stored parent's(org_id) or move, assigned parent's(org_id) or move",
		},
		{name: "a system role", keys: systemRole, write: write(Merge, other(order)), caller: system, want: "inline"},
	} {
		t.Run(c.name, func(t *testing.T) {
			b, _ := bindLines(t, children+c.keys, map[string]string{"lines": "note o+r>orders"})
			if got := describe(b.Decide(&c.write, c.caller), b.Table); got != c.want {
				t.Errorf("\n got %s\nwant %s", got, c.want)
			}
		})
	}
}
