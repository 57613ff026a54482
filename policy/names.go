package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func asIs(s string) (string, error) { return s, nil }

// address never repeats a value that may be a URL, since that could hold a password.
func address(s string) (string, error) {
	if strings.HasPrefix(s, "/") {
		return s, nil
	}
	if strings.ContainsAny(s, "@/=") {
		return "", errors.New("expected host:port or the absolute path of a Unix socket, with no scheme, login or database")
	}
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		return "", fmt.Errorf(`%q is neither host:port, such as "127.0.0.1:5432", nor the absolute path of a Unix socket`, s)
	}
	host, port = strings.TrimSpace(host), strings.TrimSpace(port)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", fmt.Errorf("%q is not a port number", port)
	}
	if host == "*" {
		host = ""
	}
	return net.JoinHostPort(host, port), nil
}

func network(s string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		addr = addr.Unmap()
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(s)
	if err != nil {
		return prefix, fmt.Errorf(`%q is not a network, such as "10.0.0.0/8"`, s)
	}
	return prefix.Masked(), nil
}

// columnName fails for a name that could match no column, since it would silently fence nothing.
func columnName(s string) (string, error) {
	switch {
	case strings.ContainsAny(s, ",;"):
		return "", fmt.Errorf(`%q is not one column; write several as a list, such as ["org_id", "team_id"]`, s)
	case strings.ContainsAny(s, "\"'`.*[]"):
		return "", fmt.Errorf("%q is not a bare column name; leave out SQL quotes, the table and globs", s)
	}
	return s, nil
}

// qualifiedColumn reads table.column or schema.table.column.
func qualifiedColumn(s string) (ColumnName, error) {
	parts := strings.Split(s, ".")
	for i := range parts {
		parts[i] = strings.TrimSpace(parts[i])
	}
	if len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") || strings.ContainsAny(s, ",;\"'`*?[]()") {
		return ColumnName{}, fmt.Errorf(`%q is not one column with its table, such as "orders.id"; write several as a list`, s)
	}
	if len(parts) == 2 {
		parts = slices.Insert(parts, 0, "")
	}
	return ColumnName{Table: TableName{Schema: parts[0], Name: parts[1]}, Name: parts[2]}, nil
}

func databasePattern(s string) (string, error) {
	_, err := path.Match(s, "")
	if err != nil || strings.ContainsAny(s, ",;\"'`%") {
		return "", fmt.Errorf("%q is not one database's bare name or a well-formed glob", s)
	}
	return s, nil
}

func tablePattern(s string) (string, error) {
	parts := strings.Split(s, ".")
	switch {
	case strings.ContainsAny(s, ",;"):
		return "", fmt.Errorf("%q is not one table; give each a [[table]], or use a glob", s)
	case strings.ContainsAny(s, "\"'`%"):
		return "", fmt.Errorf("%q is not a bare name; leave out SQL quotes, and write a wildcard as *", s)
	case len(parts) > 2:
		return "", fmt.Errorf("%q is neither table nor schema.table", s)
	}
	for i, part := range parts {
		parts[i] = strings.TrimSpace(part)
		_, err := path.Match(parts[i], "")
		if err != nil || parts[i] == "" {
			return "", fmt.Errorf("%q is not a name or a well-formed glob", s)
		}
	}
	return strings.Join(parts, "."), nil
}

// These names go into SQL unquoted, so they may hold nothing that has a meaning there.
var (
	dottedName = regexp.MustCompile(`^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$`)
	tagName    = regexp.MustCompile(`^[\w.-]+$`)
)

func plainName(s string, pattern *regexp.Regexp, example string) (string, error) {
	if !pattern.MatchString(s) {
		return "", fmt.Errorf("%q is not a plain name, such as %q", s, example)
	}
	return s, nil
}

func settingName(s string) (string, error) { return plainName(s, dottedName, "app.tenant_id") }
func commentKey(s string) (string, error)  { return plainName(s, tagName, "tenant") }

// headerName refuses the headers that carry a token, which must not reach SQL as a tenant.
func headerName(s string) (string, error) {
	if strings.HasSuffix(strings.ToLower(s), "authorization") {
		return "", fmt.Errorf("%s holds a token; name a header that holds the tenant, such as %q", s, "X-Tenant")
	}
	return plainName(s, tagName, "X-Tenant")
}

func variableName(s string) (string, error) {
	return plainName(strings.TrimPrefix(s, "@"), dottedName, "tenant_id")
}

// nearest returns the candidate that s most likely misspells, or "" if none is close.
func nearest(s string, candidates []string) string {
	s = strings.ToLower(s)
	best := ""
	least := max(2, len(s)/3) + 1 // A candidate must be closer than this.
	for _, candidate := range candidates {
		d := distance(s, candidate)
		abbreviated := len(s) >= 3 && strings.HasPrefix(candidate, s)
		if abbreviated || strings.HasPrefix(s, candidate) {
			d = min(d, 2)
		}
		if d < least {
			best = candidate
			least = d
		}
	}
	return best
}

// distance is the Levenshtein distance, in bytes.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			substitution := diagonal
			if a[i] != b[j] {
				substitution++
			}
			diagonal = row[j+1]
			row[j+1] = min(substitution, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
