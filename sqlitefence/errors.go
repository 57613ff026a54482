package sqlitefence

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/fenceproxy/fenceproxy/internal/sqlitelex"
	"github.com/fenceproxy/fenceproxy/internal/sqliterewrite"
	"github.com/fenceproxy/fenceproxy/rewrite"
)

// No driver lets another package build one of its errors. So the fence has the driver make one, in a scratch database.

// samplesSize bounds the bytes of the errors that are kept.
const samplesSize = 1 << 20

// violation returns the driver's own error for a unique violation.
func (f *fence) violation(v sqliterewrite.Violation) error {
	err := f.sample(fmt.Sprint(v.Code, v.Message()), v.Message(), func(scratch innerConn) error {
		_, err := scratch.ExecContext(context.Background(), violatingScript(v), nil)
		return err
	})
	if err == nil {
		return errors.New(v.Message())
	}
	return err
}

// violatingScript ends in the violation, with its names and its code.
func violatingScript(v sqliterewrite.Violation) string {
	table := sqlitelex.QuoteName(v.Table)
	insertTwice := func(columns string, count int) string {
		row := "(" + strings.Repeat("1, ", count-1) + "1)"
		return "; INSERT INTO " + table + " (" + columns + ") VALUES " + row + ", " + row
	}
	switch {
	case v.Index != "":
		return "CREATE TABLE " + table + " (c); CREATE UNIQUE INDEX " + sqlitelex.QuoteName(v.Index) + " ON " + table + " (c + 0)" + insertTwice("c", 1)
	case v.Code == sqliterewrite.ConstraintRowid:
		return "CREATE TABLE " + table + " (c)" + insertTwice("rowid", 1)
	}
	var key []string
	for _, name := range v.Columns {
		key = append(key, sqlitelex.QuoteName(name))
	}
	// An index may list a column twice, and a table may not.
	distinct := slices.Compact(slices.Sorted(slices.Values(key)))
	columns := strings.Join(distinct, ", ")
	constraint := "UNIQUE"
	if v.Code == sqliterewrite.ConstraintPrimaryKey {
		constraint = "PRIMARY KEY"
	}
	return "CREATE TABLE " + table + " (" + columns + ", " + constraint + " (" + strings.Join(key, ", ") + "))" + insertTwice(columns, len(distinct))
}

// denial returns an error that wraps the driver's own for SQLITE_AUTH, whose text SQLite fixes.
func (f *fence) denial(table string) error {
	const text = "not authorized"
	err := f.sample(text, text, func(scratch innerConn) error {
		denyAll(scratch)
		_, err := scratch.ExecContext(context.Background(), "SELECT 1", nil)
		return err
	})
	if err == nil {
		return errors.New(rewrite.PermissionDenied(table))
	}
	return fmt.Errorf("%s: %w", rewrite.PermissionDenied(table), err)
}

// denyAll gives a connection an authorizer that answers SQLITE_DENY. Each driver has its own types for that function.
func denyAll(scratch innerConn) {
	const deny = 1
	register := reflect.ValueOf(scratch).MethodByName("RegisterAuthorizer")
	if !register.IsValid() || register.Type().NumIn() != 1 {
		return
	}
	authorizer := register.Type().In(0)
	if authorizer.Kind() != reflect.Func || authorizer.NumOut() != 1 || !reflect.Zero(authorizer.Out(0)).CanInt() {
		return
	}
	verdict := []reflect.Value{reflect.ValueOf(deny).Convert(authorizer.Out(0))}
	register.Call([]reflect.Value{reflect.MakeFunc(authorizer, func([]reflect.Value) []reflect.Value { return verdict })})
}

// sample returns the error that provoke draws from a scratch database, or nil if it draws none with that text.
func (f *fence) sample(key, text string, provoke func(scratch innerConn) error) error {
	sample, known := f.samples.Get([]byte(key), samplesSize)
	if known {
		return sample
	}
	scratch, err := f.openInner(":memory:")
	if err != nil {
		return nil
	}
	defer scratch.Close()
	sample = provoke(scratch)
	if sample == nil || !strings.Contains(sample.Error(), text) {
		return nil
	}
	f.samples.Put([]byte(key), sample, 2*len(text), samplesSize)
	return sample
}
