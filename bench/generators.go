package main

import "time"

// A generator connects clients to a target, and sets them running.
type generator func(s *stack, t *target, rows lane) (runner, error)

// A lane is one target's share of the rows: those whose id leaves that number
// when divided by the count. A client that is paused in a transaction holds its
// row's lock, and no other target's client must wait for that.
type lane struct{ number, count int }

// A runner is the clients of one target.
type runner interface {
	pause()
	resume()
	// finish ends clients that are paused, and returns all that they ran. Any failed statement is an error.
	finish() ([]statement, error)
	// abandon ends the clients, if finish has not.
	abandon()
}

// A statement is one run of a load's script, which may be a whole transaction or login.
type statement struct {
	end     time.Time
	latency time.Duration
}
