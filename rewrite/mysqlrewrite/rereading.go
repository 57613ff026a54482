package mysqlrewrite

import (
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/mysqllex"
)

// A rereading is what happens if the proxy has the server work out one of the app's expressions again.
type rereading uint8

const (
	sideEffects rereading = iota // it may set a variable, advance a sequence or call a stored function
	mayDiffer                    // it changes nothing, but reads a table, the clock or a random number
	sameValue                    // it gives the same value or, as UUID() does, one that no row has
)

// beforeBracket lists the functions and keywords that may stand before a bracket. Any other word there may be a stored function.
var beforeBracket = wordsOf(map[rereading]string{
	sameValue: `abs and ascii between bin bin_to_uuid binary case cast ceil ceiling char char_length coalesce concat concat_ws
		conv convert crc32 date date_add date_format date_sub datetime day decimal div else elt field floor from_base64
		from_unixtime greatest hex if ifnull in inet_aton inet_ntoa inet6_aton inet6_ntoa instr interval isnull
		json_extract json_unquote json_value lcase least left length like locate lower lpad ltrim md5 mid mod month not nullif
		or regexp_replace repeat replace reverse right round rpad rtrim sha sha1 sha2 str_to_date substr substring
		substring_index then time timestamp to_base64 trim truncate ucase unhex upper uuid uuid_to_bin when year`,
	mayDiffer: `all any as avg by columns count curdate current_date current_time current_timestamp curtime dense_rank distinct
		except exists from group_concat having index intersect join json_table localtime localtimestamp max min now on over
		rand rank row row_number select sum sysdate union unix_timestamp using utc_date utc_time utc_timestamp values varchar where`,
})

func wordsOf(lists map[rereading]string) map[string]rereading {
	words := map[string]rereading{}
	for kind, list := range lists {
		for word := range strings.FieldsSeq(list) {
			words[word] = kind
		}
	}
	return words
}

// rereadingOf judges an expression or a query by its tokens.
func rereadingOf(dialect mysqllex.Dialect, text []byte) rereading {
	worst := sameValue
	var c mysqllex.Cursor
	var before mysqllex.Token
	for c.Open(dialect, text, 0, 0); !c.Over(); c.Next() {
		switch {
		case c.Tok.Punct == '=' && before.Punct == ':', c.IsAny("next", "nextval"):
			return sideEffects
		case c.Tok.IsName() && c.Ahead().Tok.Punct == '(':
			if before.Punct == '.' {
				return sideEffects
			}
			worst = min(worst, beforeBracket[strings.ToLower(string(text[c.Tok.Start:c.Tok.End]))])
		case c.IsAny("select", "table", "current_date", "current_time", "current_timestamp", "localtime", "localtimestamp",
			"utc_date", "utc_time", "utc_timestamp", "sysdate", "previous", "currval"):
			worst = min(worst, mayDiffer)
		}
		before = c.Tok
	}
	return worst
}
