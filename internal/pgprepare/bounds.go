package pgprepare

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
)

// Bounds are what the values of a template must keep to, so that none can fail on its way into its column.
// A request with any other value goes to the server as it came.
type Bounds []bound

type bound struct {
	parameter int // from 1
	measure   measure
	most      int
	// scale is how many digits a decimal keeps behind its point.
	scale int
}

// A measure is what a bound counts.
type measure uint8

const (
	unbounded measure = iota
	// characters are counted as bytes, of which there are never fewer.
	characters
	integerBytes
	// wholeDigits are those before a decimal's point.
	wholeDigits
)

// boundOf returns the bound for a column, which may be nil, and whether one is known.
func boundOf(column *pgrewrite.Column) (b bound, known bool) {
	// A domain checks a parameter when it is bound, and a literal only when it is assigned.
	if column == nil || column.Declared != column.Base {
		return b, false
	}
	_, modifiers, modified := strings.Cut(column.Exact, "(")
	switch column.Base {
	case "smallint":
		return bound{measure: integerBytes, most: 2}, true
	case "integer":
		return bound{measure: integerBytes, most: 4}, true
	case "bigint":
		return bound{measure: integerBytes, most: 8}, true
	case "timestamp with time zone", "timestamp without time zone", "time with time zone", "time without time zone":
		return b, true // A precision only rounds.
	case "character varying", "bpchar":
		if modified {
			b.measure = characters
			_, err := fmt.Sscanf(modifiers, "%d)", &b.most)
			return b, err == nil
		}
	case "numeric":
		if modified {
			var precision int
			_, err := fmt.Sscanf(modifiers, "%d,%d)", &precision, &b.scale)
			b.measure, b.most = wholeDigits, precision-b.scale
			return b, err == nil && b.scale >= 0
		}
	}
	return b, column.Exact == column.Base
}

// Admit reports whether all the values of a template are plainly within their bounds.
func (bounds Bounds) Admit(t *Template) bool {
	for _, b := range bounds {
		v := t.values[b.parameter-1]
		if !v.null && !b.admits(v) {
			return false
		}
	}
	return true
}

func (b bound) admits(v value) bool {
	switch {
	case b.measure == unbounded:
		return true
	case b.measure == characters, b.measure == integerBytes && v.binary:
		return len(v.data) <= b.most
	case b.measure == integerBytes:
		_, err := strconv.ParseInt(string(v.data), 10, 8*b.most)
		return err == nil
	}
	whole, fraction, _ := bytes.Cut(bytes.TrimLeft(v.data, "-0"), []byte("."))
	digits := len(whole)
	if len(fraction) > b.scale {
		digits++ // Rounding may carry into a new digit.
	}
	return !v.binary && digits <= b.most && isDigits(whole) && isDigits(fraction)
}

func isDigits(text []byte) bool { return len(bytes.TrimLeft(text, "0123456789")) == 0 }
