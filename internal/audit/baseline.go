package audit

import (
	"slices"
	"strings"
)

// BaselineCounts says what became of a baseline's findings.
type BaselineCounts struct {
	Known int `json:"known"` // found again, and left out
	Gone  int `json:"gone"`
}

// A subject is what a finding is about. It leaves out the wording, which changes with the mode and the release.
type subject struct {
	kind        Kind
	table, name string
}

// subjectOf drops the name of a MySQL database, so that a baseline holds for a copy under another name.
func (r *Report) subjectOf(f Finding) subject {
	prefix := r.Database + "."
	return subject{f.Kind, strings.TrimPrefix(f.Table, prefix), strings.TrimPrefix(f.Name, prefix)}
}

// LeaveOut removes the findings that an earlier report has too. One whose severity has risen stays.
func (r *Report) LeaveOut(baseline *Report) {
	earlier := map[subject][]Severity{}
	for _, f := range baseline.Findings {
		about := baseline.subjectOf(f)
		earlier[about] = append(earlier[about], f.Severity)
	}
	r.Baseline = &BaselineCounts{Gone: len(baseline.Findings)}
	fresh := []Finding{}
	for _, f := range r.Findings {
		about := r.subjectOf(f)
		if len(earlier[about]) == 0 {
			fresh = append(fresh, f)
			continue
		}
		if f.Severity.rank() < earlier[about][0].rank() {
			fresh = append(fresh, f)
		} else {
			r.Baseline.Known++
		}
		r.Baseline.Gone--
		earlier[about] = earlier[about][1:]
	}
	r.Findings = fresh
}

// soleDatabase returns the name of the MySQL database that holds every table, if there is one.
func (c *Catalog) soleDatabase() string {
	if !c.schemasAreDatabases || len(c.tables) == 0 {
		return ""
	}
	name := c.tables[0].name.Schema
	if slices.ContainsFunc(c.tables, func(t *table) bool { return t.name.Schema != name }) {
		return ""
	}
	return name
}
