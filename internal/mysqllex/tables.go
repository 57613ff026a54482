package mysqllex

// A TableRef is a stored table or a view in a FROM clause.
type TableRef struct {
	Table Path
	Alias Token // the table's own name if it has no other
	// Portion is set after FOR PORTION OF. The table is then the statement's only one, and Alias may not be its name.
	Portion bool
}

// Tables reads table references. Brackets around joins make no difference to which tables there are.
// outer is set if some join can yield a row of NULLs. It stops at MaxList tables.
func (c *Cursor) Tables() (tables []TableRef, outer bool) {
	ends := func() bool { return c.Over() || c.IsAny("set", "where", "order", "limit", c.ReturningWord()) }
	for !ends() && len(tables) < MaxList {
		for c.Tok.Punct == '(' && !c.Ahead().IsAny("select", "with", "values", "table") {
			c.Next()
		}
		if c.TakePunct('{') {
			c.Take("oj")
			continue
		}
		if !c.IsAny("lateral", "json_table") {
			tables = c.appendTable(tables)
		}
		for !ends() && !c.TakePunct(',') && !c.Take("join", "straight_join") {
			outer = outer || c.IsAny("left", "right")
			if c.Take("for") { // an index hint FOR JOIN or FOR ORDER BY
				c.Take("join", "order")
			} else {
				c.Skip()
			}
		}
	}
	return tables, outer
}

func (c *Cursor) appendTable(tables []TableRef) []TableRef {
	table, ok := c.Path()
	if !ok {
		return tables
	}
	ref := TableRef{Table: table, Alias: table.Name()}
	if c.Take("partition") {
		c.Skip()
	}
	// An alias may follow the period's last bound, and cannot be told from the end of that expression.
	ref.Portion = c.Is("for") && c.Ahead().Is("portion")
	if c.Take("as") || c.AtBareAlias() {
		ref.Alias = c.Tok
		c.Skip()
	}
	return append(tables, ref)
}

// AtBareAlias reports whether the token, which follows a table, is an alias with no AS.
func (c *Cursor) AtBareAlias() bool {
	return c.Tok.IsName() && !c.IsAny("as", "on", "using", "join", "inner", "cross", "left", "right", "natural",
		"straight_join", "use", "force", "ignore", "partition", "set", "from", "where", "group", "having", "window",
		"order", "limit", "for", "lock", "union", "except", "intersect", c.ReturningWord())
}
