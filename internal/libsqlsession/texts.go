package libsqlsession

import (
	"fmt"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/hrana"
	"github.com/fenceproxy/fenceproxy/policy"
)

// storedTexts are the texts of store_sql that the proxy keeps in the server's place, by their ids.
//
// The server gets blanks of the same length under the same id. So it raises its own errors for an id that is
// in use and for too many or too long texts, and a request that reached it with such an id would run nothing.
type storedTexts map[int32]string

// store keeps the text of a store_sql, and blanks it in the request.
func (texts *storedTexts) store(r *hrana.Request, limits *policy.Limits) error {
	if len(*texts) >= limits.PreparedStatements {
		return fmt.Errorf("this client has stored limits.prepared_statements (%d) texts: close some, or raise the limit", limits.PreparedStatements)
	}
	if *texts == nil {
		*texts = storedTexts{}
	}
	(*texts)[*r.SQLID] = *r.SQL
	r.SQL = new(strings.Repeat(" ", len(*r.SQL)))
	return nil
}

// inline replaces each id that is kept here with its text. It returns how many bytes that adds to the request.
func (texts storedTexts) inline(r *hrana.Request) (added int) {
	for text := range r.Texts {
		if text.SQLID == nil {
			continue
		}
		sql, kept := texts[*text.SQLID]
		if kept {
			*text = hrana.Text{SQL: &sql}
			added += len(sql)
		}
	}
	return added
}
