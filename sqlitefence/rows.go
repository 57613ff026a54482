package sqlitefence

import (
	"database/sql/driver"
	"errors"
	"io"
	"reflect"
)

// readAhead fetches a write's first row, and with it the write's outcome: SQLite makes every change before it
// returns a row. mattn's driver keeps an error for Rows.Next, where it would be too late to run the statement again.
// With an error, the rows that are returned hold only the names of the columns.
func readAhead(inner driver.Rows) (driver.Rows, error) {
	columns := inner.Columns()
	r := &rows{Rows: inner, first: make([]driver.Value, len(columns))}
	err := inner.Next(r.first)
	r.empty = errors.Is(err, io.EOF)
	if err == nil || r.empty {
		return r, nil
	}
	_ = inner.Close() // It can only repeat the error.
	return &failedRows{columns: columns}, err
}

// rowsOr returns a Query's answer, with its error in the place where the driver gave one.
func (a answer) rowsOr(err error) (driver.Rows, error) {
	failed, late := a.rows.(*failedRows)
	if late {
		failed.err = err
		return failed, nil
	}
	return a.rows, err
}

type failedRows struct {
	columns []string
	err     error
}

func (r *failedRows) Columns() []string         { return r.columns }
func (r *failedRows) Next([]driver.Value) error { return r.err }
func (r *failedRows) Close() error              { return nil }

// rows are the driver's, of which the first has been read ahead.
type rows struct {
	driver.Rows
	first []driver.Value
	// empty is set if there was none. Another step would run the statement again.
	empty bool
}

func (r *rows) Next(dest []driver.Value) error {
	switch {
	case r.empty:
		return io.EOF
	case r.first == nil:
		return r.Rows.Next(dest)
	}
	copy(dest, r.first)
	r.first = nil
	return nil
}

// Where the driver lacks one of the methods below, the answer is the one that database/sql would assume.

func (r *rows) ColumnTypeDatabaseTypeName(index int) string {
	inner, ok := r.Rows.(driver.RowsColumnTypeDatabaseTypeName)
	if !ok {
		return ""
	}
	return inner.ColumnTypeDatabaseTypeName(index)
}

func (r *rows) ColumnTypeLength(index int) (length int64, known bool) {
	inner, ok := r.Rows.(driver.RowsColumnTypeLength)
	if !ok {
		return 0, false
	}
	return inner.ColumnTypeLength(index)
}

func (r *rows) ColumnTypeNullable(index int) (nullable, known bool) {
	inner, ok := r.Rows.(driver.RowsColumnTypeNullable)
	if !ok {
		return false, false
	}
	return inner.ColumnTypeNullable(index)
}

func (r *rows) ColumnTypePrecisionScale(index int) (precision, scale int64, known bool) {
	inner, ok := r.Rows.(driver.RowsColumnTypePrecisionScale)
	if !ok {
		return 0, 0, false
	}
	return inner.ColumnTypePrecisionScale(index)
}

func (r *rows) ColumnTypeScanType(index int) reflect.Type {
	inner, ok := r.Rows.(driver.RowsColumnTypeScanType)
	if !ok {
		return reflect.TypeFor[any]()
	}
	return inner.ColumnTypeScanType(index)
}
