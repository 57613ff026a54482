package mysqlwire

import "time"

// hangupGrace is how long a reply may take, once the client has hung up, before the server is told.
// MariaDB itself looks for a hang-up once a second.
const hangupGrace = time.Second

// A hangup is the end of the client's input on its way to the server.
//
// A server that learns of it stops waiting for a table's lock, or sleeping, as it would on a direct
// connection. But nothing can be sent after it, and the protocol has no harmless message with which
// to tell a dead client from one that has only closed for writing. So while the proxy may have more
// to send, a commit for one, it passes the end on only if the server keeps it waiting.
type hangup struct {
	// lastReply is set while the proxy relays the last reply to the client's command.
	lastReply bool
	passAt    time.Time // zero until the hang-up is seen during the command under way
	passed    bool
}

// watchClient parks once for a read from the server. Like the server, it takes a client for
// connected while a command of that client's is unread.
func (r *Relay) watchClient() error {
	h := &r.hangup
	if h.passed || !r.client.Gone() {
		return r.link.Park()
	}
	now := time.Now()
	if h.passAt.IsZero() {
		h.passAt = now.Add(hangupGrace)
	}
	if !h.lastReply && now.Before(h.passAt) {
		return r.link.ParkUntil(h.passAt)
	}
	h.passed = true
	return r.server.CloseWrite()
}

// ClientGone reports whether the server has been told that the client hung up. Nothing can be sent after that.
func (r *Relay) ClientGone() bool { return r.hangup.passed }
