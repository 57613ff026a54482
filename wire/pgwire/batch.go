package pgwire

// A batch is the state of the messages that have been sent since the last Sync, Query or FunctionCall.
type batch struct {
	stage stage
	// unflushed is set while the server may be holding replies back for a Flush or a Sync.
	unflushed bool
	// skipping is set once a message has failed. The server then ignores all but a Sync.
	skipping bool
}

// A stage is how far a batch has come. It starts at zero, with no message, and only rises until the batch ends.
type stage uint8

const (
	// flushed has only had a Flush. That opens no transaction, but an error in it starts skipping.
	flushed stage = iota + 1
	// opened has a message that needs a Sync.
	opened
	// executed has run a statement of the client's.
	executed
)

func (b *batch) isOpen() bool { return b.stage >= opened }

// isExtended reports whether the server's last message was of the extended protocol.
func (b *batch) isExtended() bool { return b.stage >= flushed }

func (b *batch) reach(s stage) { b.stage = max(b.stage, s) }

// add notes a Parse, Bind, Describe, Execute or Close.
func (b *batch) add(runsClientStatement bool) {
	b.unflushed = true
	b.reach(opened)
	if runsClientStatement {
		b.reach(executed)
	}
}

// fail starts skipping, which only a Sync ends.
func (b *batch) fail() {
	b.skipping = true
	b.reach(opened)
}

func (b *batch) end() { *b = batch{} }
