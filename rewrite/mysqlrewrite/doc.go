// Package mysqlrewrite fences the upserts of MySQL and MariaDB. It does no I/O.
//
// A statement goes through it in four steps:
//
//  1. [Glance] tells from the bare bytes whether a message can hold an upsert. Most cannot.
//  2. [Statement.Read] lexes one statement as the server would under the session's [Settings],
//     and notes the places that matter. There is no tree: edits are spliced into the app's text.
//  3. [Plan.Make] lists its tables, gets each from the caller's [Catalog], describes the write, and takes
//     the decision from package rewrite. A Catalog makes its answers with [Lookup] and [NewTarget].
//     [Shapes] lets a merge take over the plan of one that differed only in its rows.
//  4. The plan spells the statements to send, as [Query] values.
//
// The server finds the conflicting row, and a guard in ON DUPLICATE KEY UPDATE
// judges it. The guard fails by an integer overflow, the one error that neither
// IGNORE nor any sql_mode turns into a warning.
package mysqlrewrite
