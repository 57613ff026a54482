package mysqlrewrite

import (
	"bytes"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
	"github.com/fenceproxy/fenceproxy/policy"
	"github.com/fenceproxy/fenceproxy/rewrite"
	"github.com/fenceproxy/fenceproxy/tenant"
)

// A Kind is what a statement is, as far as the fence cares.
type Kind uint8

// The kinds.
const (
	Plain            Kind = iota // it holds no upsert
	Upsert                       // INSERT ... ON DUPLICATE KEY UPDATE, INSERT IGNORE or REPLACE
	Change                       // UPDATE or DELETE
	Load                         // LOAD DATA with REPLACE or IGNORE, or any if plain INSERTs are read
	Block                        // a compound statement that runs at once
	Routine                      // it stores a routine, trigger or event that holds an upsert
	Unreadable                   // it may hold an upsert, and its syntax is unknown
	Prepare                      // PREPARE name FROM source
	Execute                      // EXECUTE name
	ExecuteImmediate             // EXECUTE IMMEDIATE source
	Deallocate                   // DEALLOCATE PREPARE name
	Insert                       // a plain INSERT, if those are read
)

// A Statement is one statement of a message, with the places in it that edits
// need. It refers to the message, and can be reused for the next Read.
type Statement struct {
	Kind Kind
	// Text is the statement without its semicolon, and Rest what follows that.
	// Rest is empty unless the server would take it for a further statement.
	Text, Rest []byte
	// Compound is set if Text holds semicolons of its own. The end of such a statement is
	// a good guess only, so the server must not be allowed to run two when it is sent.
	Compound bool

	settings  *Settings
	code      []byte // Text, with the markers of executable comments blanked
	hasNote   bool
	inserts   bool // plain INSERTs and bulk loads are read too
	end       int  // of the last token
	params    int
	explained bool // under ANALYZE, which runs the statement and returns its plan
	batched   bool // under TiDB's BATCH, which runs it a few rows at a time

	table   mysqllex.Path
	verb    mysqllex.Token
	insert  insertParts
	change  changeParts
	dynamic dynamicParts
	inner   []*Statement // of a Block
	literal *Statement   // what a PREPARE or an EXECUTE IMMEDIATE in a block is given, if that is one string
	depth   int          // counts the strings that the statement is inside of

	blockItems int // the items of inner, or of literal
}

// Read reads the first statement of a message. UPDATE and DELETE are Plain unless updates is set.
func (s *Statement) Read(sql []byte, settings *Settings, updates bool) {
	s.ReadWrites(sql, settings, Writes{Updates: updates})
}

// Writes names the statements, apart from upserts, that a policy has a say in.
type Writes struct {
	Updates bool // UPDATE and DELETE
	Inserts bool // plain INSERT and LOAD DATA
}

// FencedWrites returns those that the policy has a say in.
func FencedWrites(p *policy.Policy) Writes {
	return Writes{Updates: rewrite.FencesUpdates(p), Inserts: rewrite.FencesInserts(p)}
}

// ReadWrites reads the first statement of a message. A write that is no upsert is Plain unless writes names it.
func (s *Statement) ReadWrites(sql []byte, settings *Settings, writes Writes) {
	s.read(sql, settings, writes, 0)
}

func (s *Statement) read(sql []byte, settings *Settings, writes Writes, depth int) {
	updates := writes.Updates
	*s = Statement{settings: settings, insert: s.insert.reset(), depth: depth, inserts: writes.Inserts}
	var c mysqllex.Cursor
	c.Open(settings.dialect, sql, 0, 0)
	s.recognise(&c, updates)
	for !c.Over() {
		c.Next()
	}
	s.end, s.params, s.hasNote = c.Last, c.Params, c.SawComment
	s.Text = sql[:c.Tok.Start]
	rest := sql[c.Tok.End:]
	if slices.ContainsFunc(rest, isContent) {
		s.Rest = rest
	}
	s.code = s.Text
	if c.Doubtful || c.Unclosed || c.InCode {
		s.Text, s.code, s.Rest = sql, sql, nil // where it ends is unknown
		if s.Kind != Plain || searchWords(sql, updates)&MayUpsert != 0 || s.inserts && MayInsert(sql) {
			s.Kind = Unreadable
		}
	} else if c.SawCode && s.Kind != Plain {
		s.blankMarkers()
	}
}

// blankMarkers lets pieces of the text be moved, or left out, with no care for where a comment opened.
func (s *Statement) blankMarkers() {
	s.code = bytes.Clone(s.Text)
	mysqllex.EachComment(s.settings.dialect, s.Text, func(at mysqllex.Span, marker bool) {
		for i := at.Start; marker && i < at.End; i++ {
			s.code[i] = ' '
		}
	})
}

func (s *Statement) recognise(c *mysqllex.Cursor, updates bool) {
	s.prefixes(c)
	start := *c
	s.verb = c.Tok
	read := true
	switch {
	case c.IsAny("insert", "replace"):
		read = s.readInsert(c)
	case c.IsAny("update", "delete", "with"):
		read = !updates || s.readChange(c)
	case c.Is("load"):
		read = s.readLoad(c)
	case c.IsAny("prepare", "execute", "deallocate"), c.Is("drop") && c.Ahead().Is("prepare"):
		read = s.readDynamic(c)
	case c.IsAny("create", "alter"):
		s.readDefinition(c)
	case c.IsAny("explain", "describe", "desc", "select", "show", "grant", "revoke", "set", "help"):
	case opensBlock(c):
		s.readBlock(c, updates)
	default:
		read = false
	}
	if !read {
		*c, s.Kind = start, Plain
		fenced := updates && start.IsAny("update", "delete", "with") || s.inserts && start.IsAny("insert", "load")
		if mentionsUpsert(c) || fenced || start.IsAny("prepare", "execute") {
			s.Kind = Unreadable
		}
	}
}

// prefixes steps over what a server allows before a statement that it then runs.
func (s *Statement) prefixes(c *mysqllex.Cursor) {
	for {
		switch {
		case c.Is("set") && c.Ahead().Is("statement"):
			c.SkipTo("for")
			c.Take("for")
		case c.Is("analyze") && c.MariaDB:
			c.Next()
			if c.Take("format") {
				c.TakePunct('=')
				c.Skip()
			}
			s.explained = true
		case c.Is("batch") && c.Ahead().IsAny("on", "limit"):
			c.SkipTo("insert", "replace", "update", "delete")
			s.batched = true
		default:
			return
		}
	}
}

// mentionsUpsert reads to the statement's end, and reports whether it passed the words of an upsert.
func mentionsUpsert(c *mysqllex.Cursor) (found bool) {
	for ; !c.Over(); c.Next() {
		found = found || atUpsertWords(c)
		if c.Is("or") && c.Ahead().Is("replace") {
			c.Next()
		}
	}
	return found
}

func atUpsertWords(c *mysqllex.Cursor) bool {
	switch {
	case c.Is("key"):
		return c.Ahead().Is("update")
	case c.Is("replace"):
		return c.Ahead().Tok.Punct != '('
	case c.Is("insert"):
		ahead := c.Ahead()
		ahead.Take("low_priority", "high_priority", "delayed")
		return ahead.Is("ignore")
	}
	return false
}

func (s *Statement) readLoad(c *mysqllex.Cursor) bool {
	loadsRows := c.Ahead().IsAny("data", "xml")
	c.SkipTo("replace", "ignore", "into")
	s.insert.replace, s.insert.ignore = c.Is("replace"), c.Is("ignore")
	matters := c.Take("replace", "ignore") || s.inserts && loadsRows
	if !matters || !c.Take("into") {
		return !s.insert.replace // LOAD INDEX ... IGNORE LEAVES comes here too
	}
	s.Kind = Load
	var ok bool
	c.Take("table")
	s.table, ok = c.Path()
	return ok
}

// Alone reports whether only comments follow the statement.
func (s *Statement) Alone() bool {
	var c mysqllex.Cursor
	c.Open(s.settings.dialect, s.Rest, 0, 0)
	return c.Tok.Kind == mysqllex.End
}

// holds reports whether a stretch of the statement has one of the keywords, at any depth.
func (s *Statement) holds(at mysqllex.Span, keywords ...string) bool {
	var c mysqllex.Cursor
	for c.Open(s.settings.dialect, s.code[:at.End], at.Start, 0); !c.Over() && !c.IsAny(keywords...); {
		c.Next()
	}
	return !c.Over()
}

// Params counts the statement's placeholders.
func (s *Statement) Params() int { return s.params }

// Claim returns what the statement's comments say of its tenant. Some libraries put that comment after the semicolon.
func (s *Statement) Claim(sources tenant.Sources) tenant.Claim {
	if !sources.ReadsComments() {
		return tenant.Claim{}
	}
	return s.addClaim(tenant.Claim{}, sources)
}

func (s *Statement) addClaim(claim tenant.Claim, sources tenant.Sources) tenant.Claim {
	read := func(text []byte) {
		mysqllex.EachComment(s.settings.dialect, text, func(at mysqllex.Span, marker bool) {
			if !marker {
				claim = sources.Read(claim, text[at.Start:at.End])
			}
		})
	}
	if s.hasNote {
		read(s.Text)
	}
	if len(s.Rest) > 0 && s.Alone() {
		read(s.Rest)
	}
	for _, inner := range s.inner {
		if inner.literal != nil {
			claim = inner.literal.addClaim(claim, sources)
		}
	}
	return claim
}

func (s *Statement) tableName(p mysqllex.Path) policy.TableName {
	return mysqllex.TableName(s.code, p, s.settings.Database)
}

// Redacted returns the start of the statement with its values and comments removed, for the log.
func (s *Statement) Redacted() string {
	const enough = 2048
	var text strings.Builder
	var c mysqllex.Cursor
	for c.Open(s.settings.dialect, s.Text, 0, 0); c.Tok.Kind != mysqllex.End && text.Len() < enough; c.Next() {
		rows := s.insert.source
		if (s.Kind == Upsert || s.Kind == Insert) && s.insert.rows > 1 && c.Last == s.insert.firstRowEnd {
			text.WriteString(", ...")
			c.Open(c.Dialect, s.code, rows.End, 0)
		}
		if c.Tok.Start > c.Last && text.Len() > 0 {
			text.WriteByte(' ')
		}
		word := c.Src[c.Tok.Start:c.Tok.End]
		if c.Unclosed || c.Tok.Kind == mysqllex.String || c.Tok.Kind == mysqllex.Number || c.Tok.Kind == mysqllex.Word && mysqllex.IsDigit(word[0]) {
			text.WriteByte('?')
		} else {
			text.Write(word[:min(len(word), enough)])
		}
		if c.Doubtful || c.Unclosed {
			break // what follows may be the inside of a string
		}
	}
	return strings.ToValidUTF8(text.String(), "?")
}
