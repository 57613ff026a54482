// Package rewrite decides what the policy asks of a write, once for all SQL dialects. It does no I/O.
//
// A dialect takes three steps through it:
//
//  1. It describes what its catalog says as a [Table], and [Bind] applies the policy to that.
//  2. It describes what it has read of a statement as a [Write], and [Binding.Decide] gives the [Plan].
//  3. It spells the plan in its own SQL, or asks for [Binding.Opaque] if it cannot.
//
// No dialect reads a key of the policy, so a key cannot come to mean two things.
package rewrite
