package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/audit"
	"github.com/fenceproxy/fenceproxy/policy"
)

// A draft is the policy that init prints.
type draft struct {
	db         *database
	columns    []string
	candidates []audit.Candidate
	// doubts are the reasons not to trust columns, if those are a guess.
	doubts []string

	// coverage.Rest does not have the children.
	coverage audit.Coverage
	// children have a foreign key that leads to the tenant. For likelyChildren only names suggest one.
	children, likelyChildren []audit.Child
}

// sortTables finds what the tenant columns do for each table.
func (d *draft) sortTables() error {
	p, err := policy.Parse("the policy for this database", []byte(d.text()), nil)
	if err != nil {
		return err
	}
	d.coverage = d.db.catalog.Coverage(p)
	for _, child := range d.db.catalog.Children(p) {
		if child.Guessed {
			d.likelyChildren = append(d.likelyChildren, child)
			continue
		}
		d.children = append(d.children, child)
		d.coverage.Rest = slices.DeleteFunc(d.coverage.Rest, func(table string) bool { return table == child.Table })
	}
	return nil
}

const draftFormat = `# A first policy for fenceproxy. "fenceproxy check" prints it with its defaults.

[[listener]]
%s
[metrics]
listen = "127.0.0.1:9187"

[admin]
listen = "127.0.0.1:9188" # for "fenceproxy report" and "fenceproxy status"

[fence]
%s
# "observe" changes nothing, and reports what "enforce" would refuse.
mode = "observe"

## A login that moves rows between tenants on purpose:
# [[role]]
# user = "importer"
# scope = "system"
`

func (d *draft) text() string {
	text := fmt.Sprintf(draftFormat, d.listenerKeys(), d.fenceKeys())
	for _, child := range d.likelyChildren {
		text += fmt.Sprintf("\n## %s may be a child, by its names: %s\n", oneLine(child.Table), oneLine(child.Paths[0]))
		for line := range strings.Lines(child.Entry) {
			text += "# " + line
		}
	}
	return text
}

func (d *draft) listenerKeys() string {
	upstream, note := d.db.address, ""
	if upstream == "" {
		upstream, note = "http://127.0.0.1:8080", " # a sqld that serves the file; package sqlitefence ignores this section"
	}
	port := d.db.dialect.Port
	if strings.HasSuffix(upstream, fmt.Sprint(":", port)) { // The upstream is a pooler on its usual port.
		port++
	}
	text := fmt.Sprintf("protocol = %q\n", d.db.dialect.Protocol)
	text += fmt.Sprintf("listen = \"127.0.0.1:%d\" # point the app here\n", port)
	text += fmt.Sprintf("upstream = %s%s\n", quote(upstream), note)

	tls := d.db.tls
	for _, key := range []struct{ name, value string }{
		{"upstream_tls", string(tls.Mode)}, {"upstream_ca", tls.CA}, {"upstream_cert", tls.Cert}, {"upstream_key", tls.Key},
	} {
		if key.value != "" {
			text += key.name + " = " + quote(key.value) + "\n"
		}
	}
	if tls.Cert != "" {
		text += "## The proxy presents that certificate for every client. If it is an administrator's, replace it.\n"
	}
	switch tls.Mode {
	case policy.UpstreamUnverified:
		text += "## To check who the server is, put this in the place of upstream_tls:\n# upstream_ca = \"database-ca.pem\"\n"
	case "":
		text += "## The server's leg is encrypted once it has a CA, or an upstream URL that asks for TLS:\n# upstream_ca = \"database-ca.pem\"\n"
	}
	return text + "## The app's leg is encrypted once it has a certificate:\n# tls_cert = \"server.pem\"\n# tls_key = \"server.key\"\n"
}

func (d *draft) fenceKeys() string {
	const mostCandidates = 5
	text := ""
	if len(d.candidates) > 0 {
		text = "# Columns that may hold the tenant, likeliest first:\n"
	}
	for i, candidate := range d.candidates[:min(mostCandidates, len(d.candidates))] {
		text += fmt.Sprintf("#   %d. %s\n#      %s\n", i+1, oneLine(strings.Join(candidate.Columns, ", ")), oneLine(candidate.Evidence()))
	}
	if len(d.doubts) > 0 {
		text += "# UNSURE of the first. Check it, or run init again with --tenant-column.\n"
	}
	for _, doubt := range d.doubts {
		text += "#   " + oneLine(doubt) + "\n"
	}
	text += "tenant_column = " + quoteOneOrList(d.columns) + "\n\n"
	text += commentList("Tables that have it, and are fenced", d.coverage.Fenced)
	text += commentList("Tables whose own key it is, so that each row is fenced as a tenant", d.coverage.Owners)
	text += commentList("Tables that lack it, and are left alone", d.coverage.Rest)
	if len(d.children) == 0 {
		return text
	}
	var paths []string
	for _, child := range d.children {
		paths = append(paths, child.Table+": "+strings.Join(child.Paths, "; "))
	}
	return text + "\n" + commentList("Tables that get their tenant by a foreign key", paths) + "children = \"fence\"\n"
}

func commentList(heading string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	text := fmt.Sprintf("# %s (%d):\n", heading, len(items))
	for _, item := range items {
		text += "#   " + oneLine(item) + "\n"
	}
	return text
}

// quote spells a value of the policy, in which ${ would start a variable.
func quote(value string) string { return fmt.Sprintf("%q", strings.ReplaceAll(value, "${", "$${")) }

func quoteOneOrList(values []string) string {
	var quoted []string
	for _, value := range values {
		quoted = append(quoted, quote(value))
	}
	if len(quoted) == 1 {
		return quoted[0]
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
