// Package pgprepare turns an upsert that a client sends as text, or as the unnamed statement,
// into a prepared statement and its values. The server then parses and plans the guard once. It does no I/O.
//
// A prepared statement differs from a fresh one in these ways, and each has its answer here:
//
//   - Its constants are read once. So a literal is lifted into a parameter, or
//     must mean the same at any time and under any setting. See Template and Check.
//   - Its generic plan folds no value. So a value that is too long for its column fails later, after a
//     sequence has moved, or in an assignment that no conflict reaches not at all. See Bounds.
//   - It keeps its parameters' types when a column gets another, and could round a value in silence. See Canary.
package pgprepare
