package pgwire

import "time"

// While the session's task reads the client, the end of its input goes straight to the server. While
// that task waits for the server it cannot pass the end on, since it has more to send if the client
// has only closed for writing. TCP tells that from a death in one way: a write to the dead fails.

// probeInterval is long enough that a half-closed client meets no probe during an ordinary statement.
const probeInterval = 250 * time.Millisecond

// probeMessage repeats what every server reports at login. A client takes a ParameterStatus at any time.
var probeMessage = append(appendHeader(nil, parameterStatus, len(probeBody)), probeBody...)

const probeBody = "integer_datetimes\x00on\x00"

// watchClient parks once, and fails if the client is dead. probeAt is zero at the start of a wait,
// and after that what the last call returned.
func (r *Relay) watchClient(probeAt time.Time) (time.Time, error) {
	if !r.client.HungUp() {
		return probeAt, r.link.Park()
	}
	now := time.Now()
	if now.Before(probeAt) {
		return probeAt, r.link.ParkUntil(probeAt)
	}
	next := now.Add(probeInterval)
	if probeAt.IsZero() || r.speaker != nobody {
		return next, nil
	}
	r.client.Append(probeMessage)
	return next, r.client.Flush()
}
