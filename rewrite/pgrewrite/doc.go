// Package pgrewrite fences PostgreSQL statements. It does no I/O.
//
// Planner.Plan takes a statement through these steps:
//
//  1. It reads the writes. That gives a Shape, which statements share if they differ only in their values.
//  2. It asks a Catalog for the Target of each table that they name.
//  3. It describes each write to package rewrite, which decides what the policy asks of it.
//  4. It spells that decision as a Plan.
//
// The Plan gives the edits to splice into the text, the questions to ask after
// it has run, and the meaning of the errors that it can raise.
//
// The app's text is never printed back from a tree: every byte outside an edit stays as it was sent.
package pgrewrite
