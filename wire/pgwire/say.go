package pgwire

// A speaker is the task that is within a message to the client. The other task must not write to the
// client then. A write that fails leaves the speaker as it is, since the message may be half sent.
type speaker uint8

const (
	nobody speaker = iota
	replyTask
	sessionTask
)

// Say sends whole messages to the client, between two of the server's.
func (r *Relay) Say(messages ...[]byte) error {
	if err := r.wait(func() bool { return r.speaker != replyTask }); err != nil {
		return err
	}
	r.speaker = sessionTask
	defer r.link.Wake()
	for _, p := range messages {
		if _, err := r.client.Write(p); err != nil {
			return err
		}
	}
	r.speaker = nobody
	return nil
}

// SayError sends an error of the proxy's own.
func (r *Relay) SayError(n *Notice) error {
	p, err := encode(nil, n)
	if err != nil {
		return err
	}
	return r.Say(p)
}

// SayReady ends the answer to a batch whose ReadyForQuery was kept back.
func (r *Relay) SayReady() error {
	return r.Say(append(appendHeader(nil, readyForQuery, 1), byte(r.status)))
}

// Farewell sends a last error, unless the server has sent its own or the client is within a message.
func (r *Relay) Farewell(f *Fatal) {
	if r.speaker == nobody && !r.farewell {
		r.farewell = true
		_ = f.Tell(r.client) // The connection ends whether or not the client hears of it.
	}
}

// ServerSaidFarewell reports whether the client has had a fatal error.
func (r *Relay) ServerSaidFarewell() bool { return r.farewell }
