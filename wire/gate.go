package wire

import (
	"runtime"
	"sync"
	"time"
)

// Go's scheduler has no priorities. An event loop that wakes waits behind every goroutine that is
// ready to compute, for up to 10 ms each. So work off the loops passes a gate, which lets in only as
// much at once as there are processors that the loops leave free. Logins and statements have a gate
// each, so that a burst of the one does not queue the other.
var (
	loginGate     = sync.OnceValue(newGate)
	statementGate = sync.OnceValue(newGate)
)

// longestPass is how long one piece of work can keep others out. After that it goes on beside
// them, so short work never waits for the end of long work.
const longestPass = 100 * time.Millisecond

// A gate has a slot for each piece of work that may run. Waiters enter in order.
type gate chan struct{}

func newGate() gate {
	processors := runtime.GOMAXPROCS(0)
	return make(gate, max(1, processors-processors/2))
}

// enter waits for a slot, and returns the function that frees it.
func (g gate) enter() (leave func()) {
	g <- struct{}{}
	expiry := time.AfterFunc(longestPass, func() { <-g })
	return func() {
		if expiry.Stop() {
			<-g
		}
	}
}
