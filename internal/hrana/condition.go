package hrana

// A ConditionType is the type of a step's condition.
type ConditionType string

// The types of condition.
const (
	StepOK       ConditionType = "ok"
	StepError    ConditionType = "error"
	Not          ConditionType = "not"
	And          ConditionType = "and"
	Or           ConditionType = "or"
	IsAutocommit ConditionType = "is_autocommit"
)

// A Condition says whether a step runs. The members that its type lacks are zero.
type Condition struct {
	Type  ConditionType `json:"type"`
	Step  *uint32       `json:"step,omitzero"`
	Cond  *Condition    `json:"cond,omitzero"`
	Conds []Condition   `json:"conds,omitzero"`
}

// Succeeded holds if that step ran with no error.
func Succeeded(step int) *Condition { return &Condition{Type: StepOK, Step: new(uint32(step))} }

// Negated holds unless c does.
func Negated(c *Condition) *Condition { return &Condition{Type: Not, Cond: c} }

// Both holds if a and b do. Either may be nil, which always holds.
func Both(a, b *Condition) *Condition {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return &Condition{Type: And, Conds: []Condition{*a, *b}}
}

// Never is for a step that the server should parse and not run. That cannot be a batch's first.
func Never() *Condition { return Both(Succeeded(0), Negated(Succeeded(0))) }

// Renumbered returns a copy in which each step has the number that to gives it. c may be nil.
func (c *Condition) Renumbered(to func(step int) int) *Condition {
	if c == nil {
		return nil
	}
	copied := &Condition{Type: c.Type, Cond: c.Cond.Renumbered(to)}
	if c.Step != nil {
		copied.Step = new(uint32(to(int(*c.Step))))
	}
	if c.Conds != nil {
		copied.Conds = make([]Condition, len(c.Conds))
		for i := range c.Conds {
			copied.Conds[i] = *c.Conds[i].Renumbered(to)
		}
	}
	return copied
}

// Holds evaluates the condition on the outcomes of the earlier steps. known is false if only the server can tell.
func (c *Condition) Holds(earlier []Outcome) (holds, known bool) {
	if c == nil {
		return true, true
	}
	switch c.Type {
	case StepOK:
		return earlier[*c.Step].Succeeded(), true
	case StepError:
		// Of a skipped step the specification says false, and sqld says true.
		return earlier[*c.Step].Error != nil, !earlier[*c.Step].Skipped()
	case Not:
		holds, known = c.Cond.Holds(earlier)
		return !holds, known
	case And, Or:
		decisive := c.Type == Or
		known = true
		for i := range c.Conds {
			partHolds, partKnown := c.Conds[i].Holds(earlier)
			if partKnown && partHolds == decisive {
				return decisive, true
			}
			known = known && partKnown
		}
		return !decisive, known
	case IsAutocommit:
	}
	return false, false
}

// refersBefore reports whether every step that the condition names comes before that one. c may be nil.
func (c *Condition) refersBefore(step int) bool {
	if c == nil {
		return true
	}
	for i := range c.Conds {
		if !c.Conds[i].refersBefore(step) {
			return false
		}
	}
	return (c.Step == nil || int64(*c.Step) < int64(step)) && c.Cond.refersBefore(step)
}
