package mysqlrewrite

import (
	"fmt"
	"testing"
)

// summary prints what a session can see of a plan.
func summary(p *Plan) string {
	var first, capturing Query
	p.First(&first)
	if p.Method == Inline || p.Method == Verify {
		p.Capturing(&capturing)
	}
	return fmt.Sprintf("%v %v %v %v %q %v %v %q", p.Action, p.Method, p.Doubt, p.Kept, first.Text, first.Params, first.Noise, capturing.Text)
}

// FuzzShape checks that a statement gets the same plan whatever rows its skeleton had before.
func FuzzShape(f *testing.F) {
	const head, tail = "INSERT items (id, org, qty) VALUES ", " ON DUPLICATE KEY UPDATE qty = qty + VALUES(qty), id = 1"
	rows := []string{
		"(1, 'a', 2)", "(10, 'b', ?)", "(1, 'a', 2), (3, 'b', 4)", "(1, DEFAULT, 2)", "(1, 'a')", "(1, 'a', @n := 2)",
		"(1, 'a', LAST_INSERT_ID()), (2, 'a', 3)",
	}
	for _, earlier := range rows {
		for _, later := range rows {
			f.Add(head, earlier, later, tail)
		}
	}
	f.Add("INSERT DELAYED items (sku) VALUES ", "('a')", "('bc')", ` AS new ON DUPLICATE KEY UPDATE note = new.sku, qty = "qty"`)
	all := append(fixtures(f), newFixture(f, mySQL, "", "utf8mb4", "other_tenant = 'strict'¶[[role]]¶user = 'app'¶tenant = 'a'"))
	f.Fuzz(func(t *testing.T, head, earlier, later, tail string) {
		for _, fix := range all {
			_, afresh := fix.plan(t, []byte(head+later+tail))
			scope := fix.Scope
			scope.Shapes = new(Shapes)
			var p Plan
			// The statement in between would overwrite any memory that the shape shares with the plan.
			for _, sql := range []string{head + earlier + tail, "REPLACE items (note, sku, kind) VALUES (1, 2, 3)", head + later + tail} {
				s := new(Statement)
				s.Read([]byte(sql), fix.settings, FencesUpdates(fix.Policy))
				err := p.Make(s, &scope)
				if err != nil {
					t.Fatal(err)
				}
			}
			if got, want := summary(&p), summary(afresh); got != want {
				t.Fatalf("by its shape:\n%s\nafresh:\n%s", got, want)
			}
		}
	})
}

func TestAShapeServesOnlyItsModeAndItsTarget(t *testing.T) {
	f := newFixture(t, mariaDB, "", "utf8mb4", "")
	f.Shapes = new(Shapes)
	shapeOf := func(rows int) *shape {
		_, p := f.plan(t, batch(rows))
		return p.shape
	}
	first := shapeOf(2)
	if first == nil || shapeOf(3) != first {
		t.Fatal("other rows do not get the same shape")
	}
	f.settings.dialect.Simultaneous = true
	second := shapeOf(2)
	if second == first {
		t.Error("a shape serves another sql_mode")
	}
	clear(f.targets)
	if shapeOf(2) == second {
		t.Error("a shape outlives its facts")
	}
}
