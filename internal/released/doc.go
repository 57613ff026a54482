// Package released has no code. Its tests pin what a release has promised: the exported Go API, the
// flags, the policy's keys and defaults, the metrics and the routes.
//
// Each listing under testdata holds one promise a line. A test fails when a listed line no longer
// holds, and lets additions pass. At a release, and at no other time, renew the listings with
//
//	go test ./internal/released -release
//
// That adds what is new, and still fails on a line that no longer holds. To break a promise on
// purpose, in a major release, delete its line by hand.
package released
