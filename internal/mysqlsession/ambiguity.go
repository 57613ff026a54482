package mysqlsession

import (
	"github.com/fenceproxy/fenceproxy/rewrite/mysqlrewrite"
	"github.com/fenceproxy/fenceproxy/wire/mysqlwire"
)

// originalAmbiguity returns the error that names the app's own ambiguous column, where e may name the guard's.
// MariaDB does not resolve the names in ON DUPLICATE KEY UPDATE when it prepares a statement, but does for EXPLAIN.
func (j *job) originalAmbiguity(e *mysqlwire.Error) error {
	_, err := j.runListed(&mysqlrewrite.Query{Text: append([]byte("EXPLAIN "), j.statement.Text...)}, mysqlwire.DropRows)
	if endsStatement(err) || hasCode(err, mysqlwire.CodeAmbiguousColumn) {
		return err
	}
	return j.asOriginal(e)
}
