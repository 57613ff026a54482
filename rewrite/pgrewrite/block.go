package pgrewrite

import (
	"regexp"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/pglex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// SQL inside strings may be in pieces, so it is found by its words and not by the lexer.
var (
	mergingWords = regexp.MustCompile(`(?i)\bdo\s+update\s+set\b|\bmerge\s+into\b|\bwhen\s+(not\s+)?matched\b|\bon\s+conflict\s*(\(|on\s+constraint\b)`)
	skipWords    = regexp.MustCompile(`(?i)\bdo\s+nothing\b`)
	changeWords  = regexp.MustCompile(`(?i)\bdo\s+update\b|\bmatched\b`)
	targetWords  = regexp.MustCompile(`(?i)\b(insert|merge)\s+into\b`)
)

// mentionsUpsert reports whether text holds, at any depth of quoting, the words of an upsert.
func mentionsUpsert(text []byte) bool {
	return mergingWords.Match(text) || skipWords.Match(text) && targetWords.Match(text)
}

// A block is the body of a DO statement.
type block struct {
	body pglex.Statement
	tag  []byte // the dollar quote around it

	catches bool // it has an exception handler
	// catchesRefusal is set if a handler may be for the error that a guard raises, or for the unique violation that it stands for.
	catchesRefusal bool
	executes       bool // it runs text
	setsPath       bool
	// defines holds, for each table or view that it creates, alters or renames, the words of those statements.
	defines map[string][]string
}

// readBlock finds the writes of a DO block: those in its code, which can take
// a guard, and those in strings that it may execute, which cannot.
func readBlock(shape *Shape, st *pglex.Statement, limits *policy.Limits, wanted scope) {
	at, language := 1, len(st.Tokens)-1
	if st.Is(1, "language") {
		at, language = 3, 2
	}
	if st.Kind(at) != pglex.String {
		return
	}
	if at != language && !pglex.Mentions(st.Bytes(language), "plpgsql") {
		if mentionsUpsert(st.Bytes(at)) {
			shape.problem = &rewrite.Rejection{Cause: rewrite.Dynamic, Why: "it is in a DO block that is not PL/pgSQL"}
		}
		shape.hidesInsert = wanted.inserts && targetWords.Match(st.Bytes(at))
		return
	}
	b := &block{defines: map[string][]string{}}
	body, spliceable := pglex.DollarBody(st.Text, st.Tokens[at])
	if spliceable {
		b.tag = st.Text[st.Tokens[at].Start:body.Start]
		b.body.ScanAll(st.Text[:body.End], body.Start, st.Mode)
	} else {
		b.body.ScanAll(pglex.Content(st.Text, st.Tokens[at], st.Mode), 0, st.Mode)
	}
	shape.block = b
	if wanted.mayWrite(&b.body) {
		shape.writes, shape.problem = readWrites(&b.body, limits, wanted)
		if shape.problem != nil {
			return
		}
	}
	for _, w := range shape.writes {
		w.dynamic = !spliceable
	}
	commands := b.commands()
	for _, command := range commands {
		b.survey(command)
	}
	shape.writes = b.withoutRoutines(shape.writes, commands)
	for _, command := range commands {
		b.readCommand(shape, command, wanted)
	}
}

// mayRedefine reports whether the table may no longer be as its facts say when a write in the block runs. The block may be nil.
func (b *block) mayRedefine(name policy.TableName) bool {
	return b != nil && (b.defines[name.Name] != nil || name.Schema == "" && b.setsPath)
}

// commands splits the body at its semicolons.
func (b *block) commands() (all []span) {
	for from := 0; from < len(b.body.Tokens); from = all[len(all)-1].to + 1 {
		all = append(all, span{from, extent(&b.body, from)})
	}
	return all
}

func (b *block) has(command span, words ...string) bool {
	return find(&b.body, command.from, command.to, func(i int) bool { return b.body.IsAny(i, words...) }) >= 0
}

func (b *block) storesRoutine(command span) bool {
	return find(&b.body, command.from, command.to, b.body.IsRoutineAt) >= 0
}

// withoutRoutines drops the writes that the block only stores in a routine. Both lists are in the order of the text.
func (b *block) withoutRoutines(writes []*write, commands []span) (kept []*write) {
	for _, command := range commands {
		stores := b.storesRoutine(command)
		for ; len(writes) > 0 && writes[0].whole.from < command.to; writes = writes[1:] {
			if !stores {
				kept = append(kept, writes[0])
			}
		}
	}
	return kept
}

// survey notes what a command does that bears on the writes around it.
func (b *block) survey(command span) {
	st := &b.body
	var words []string
	var defined string
	// defining is set once the command has said CREATE or ALTER.
	defining, namesPath := false, false
	for i := command.from; i < command.to; i++ {
		if st.IsName(i) {
			words = append(words, st.Name(i))
		}
		switch {
		case st.IsAny(i, "create", "alter"):
			defining = true
		case st.Is(i, "exception", "when"):
			b.catches = true
		case st.IsAny(i-1, "when", "or") && st.IsAny(i, "others", "sqlstate", "unique_violation", "integrity_constraint_violation",
			"invalid_text_representation", "data_exception"):
			b.catchesRefusal = true
		case executesAt(st, i):
			b.executes = true
		case st.Is(i, "search_path") || st.Kind(i) == pglex.String && pglex.Mentions(st.Bytes(i), "search_path"):
			namesPath = true
		case st.Is(i, "rename", "to") || defining && defined == "" && st.IsAny(i, "table", "view"):
			defined = definedName(st, i+1)
		}
	}
	// A routine's own SET search_path holds only inside that routine.
	if namesPath && !b.has(command, "function", "procedure") {
		b.setsPath = true
	}
	if defined != "" {
		b.defines[defined] = append(b.defines[defined], words...)
	}
}

// executesAt tells the command EXECUTE from the same word in a trigger or a grant.
func executesAt(st *pglex.Statement, i int) bool {
	return st.Is(i, "execute") && !st.IsAny(i+1, "function", "procedure", "on")
}

// definedName returns the name, with no schema, that DDL gives from token i on.
func definedName(st *pglex.Statement, i int) string {
	for st.IsAny(i, "to", "if", "not", "exists", "only") || st.Symbol(i+1) == '.' || st.Symbol(i) == '.' {
		i++
	}
	return st.Name(i)
}

// readCommand deals with the SQL that a command stores, or holds in its strings.
func (b *block) readCommand(shape *Shape, command span, wanted scope) {
	if command.empty() {
		return
	}
	runs := b.has(command, "execute") && !b.has(command, "trigger", "grant", "revoke")
	if b.storesRoutine(command) {
		shape.routine = shape.routine || mentionsUpsert(b.body.Between(command.from, command.to))
		return
	}
	if !b.executes || !runs && b.has(command, "raise", "insert", "update", "comment") {
		return
	}
	// A gap stands for whatever the block puts between two strings. One in a table's name makes it unreadable.
	var text pglex.Statement
	text.ScanAll(b.strings(command, " ? "), 0, b.body.Mode)
	joined := b.strings(command, "")
	if text.IsRoutine() {
		shape.routine = shape.routine || mentionsUpsert(joined)
		return
	}
	merges, found := mentionsUpsert(joined), 0
	skips := merges && skipWords.Match(joined) && !changeWords.Match(joined)
	for i := range text.Tokens {
		var w *write
		switch {
		case merges && (text.Is(i, "insert", "into") || text.Is(i, "merge", "into")):
			w = dynamicWrite(&text, i+2, upsertVerb)
			if w != nil {
				w.doNothing = skips
				found++
			}
		case wanted.inserts && text.Is(i, "insert", "into"):
			w = dynamicWrite(&text, i+2, insertVerb)
			shape.hidesInsert = shape.hidesInsert || w == nil
		case wanted.inserts && i == 0 && text.Is(i, "copy") && text.IsName(i+1) && text.Contains("from"):
			w = dynamicWrite(&text, i+1, loadVerb)
			shape.hidesInsert = shape.hidesInsert || w == nil
		case wanted.updates && text.Is(i, "delete", "from"):
			w = dynamicWrite(&text, i+2, deleteVerb)
		case wanted.updates && i == 0 && text.Is(i, "update"):
			w = dynamicWrite(&text, i+1, updateVerb)
		case executesAt(&text, i):
			shape.runsPrepared = true
		}
		if w != nil {
			shape.writes = append(shape.writes, w)
		}
	}
	if merges && (found == 0 || found < len(targetWords.FindAll(joined, -1))) {
		shape.problem = &rewrite.Rejection{Cause: rewrite.Dynamic, Why: "a DO block builds it as text, and its table is not plain to see"}
	}
}

// dynamicWrite returns a write to the table whose name starts at token i, or nil if the name is not whole.
func dynamicWrite(text *pglex.Statement, i int, kind verb) *write {
	r := &reader{st: text, at: i, end: len(text.Tokens)}
	r.emit("DELETE FROM")
	r.dottedName()
	w := &write{verb: deleteVerb, dynamic: true}
	// A symbol behind the name is the gap between two strings, unless it opens the columns or ends the text.
	next := text.Symbol(r.at)
	continued := next != 0 && next != '(' && r.at < len(text.Tokens)-1
	if r.failed || continued || r.parseOutline(w) != nil {
		return nil
	}
	w.verb = kind
	return w
}

func (b *block) strings(command span, gap string) (joined []byte) {
	st := &b.body
	l := pglex.Lexer{Text: st.Text[:st.Tokens[command.to-1].End], Pos: int(st.Tokens[command.from].Start), Mode: st.Mode}
	for t := l.Next(); t.Kind != pglex.EOF; t = l.Next() {
		if t.Kind == pglex.String {
			joined = append(append(joined, pglex.Content(st.Text, t, st.Mode)...), gap...)
		}
	}
	return joined
}

// mayRedirect reports whether the block could make the name mean another table, with a tenant, before the write runs.
func (b *block) mayRedirect(name policy.TableName, t *Target, p *policy.Policy) bool {
	words, defined := b.defines[name.Name]
	switch {
	case name.Schema == "" && b.setsPath:
		return true
	case !defined:
		return t.Table == nil && b.executes
	case t.binding.Fenced():
		// The guard holds on whatever table the name comes to mean, or else the statement fails.
		return false
	case rewrite.FencesChildren(p) && slices.Contains(words, "references"):
		return true
	}
	return slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains([]string{"view", "rename", "like", "inherits", "partition", "select"}, word) || rewrite.MayBeTenant(p, word)
	})
}
