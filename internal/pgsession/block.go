package pgsession

import (
	"github.com/fenceproxy/fenceproxy/rewrite/pgrewrite"
	"github.com/fenceproxy/fenceproxy/wire/pgwire"
)

// A blockState says whether the next statement runs in a transaction block, and whose block that is.
// The server reports its own view only when a batch ends.
type blockState uint8

const (
	// asReported means that the server's latest status still holds.
	asReported blockState = iota
	// opened and closed mean that the open batch has sent the client's BEGIN, or its COMMIT or ROLLBACK.
	opened
	closed
	// wrapper means that a BEGIN of the proxy's holds open what the client takes for
	// an implicit transaction. The proxy ends it where the server would have.
	wrapper
)

// follow notes a statement of the client's that is being sent. The wrapper stays
// until unwrap, because an error may keep the client's BEGIN or COMMIT from running.
func (b *blockState) follow(effect pgrewrite.Effect) {
	switch {
	case b.wrapped():
	case effect == pgrewrite.Begins:
		*b = opened
	case effect == pgrewrite.Ends:
		*b = closed
	}
}

// endBatch notes that a Sync or a Query is being sent, which the server answers with its status.
func (b *blockState) endBatch() {
	if !b.wrapped() {
		*b = asReported
	}
}

// wrap notes that the proxy's BEGIN is being sent.
func (b *blockState) wrap() { *b = wrapper }

// unwrap notes that the proxy's block has ended, or that a BEGIN of the client's has taken it over.
func (b *blockState) unwrap() { *b = asReported }

func (b *blockState) wrapped() bool { return *b == wrapper }

// inside reports whether there is a block, given the server's latest status.
func (b *blockState) inside(status pgwire.Status) bool {
	if *b == asReported {
		return status != pgwire.Idle
	}
	return *b != closed
}
