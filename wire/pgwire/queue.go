package pgwire

// An expectation is a message whose replies have not all come.
type expectation struct {
	request *Request
	weight  uint32 // its share of maxBacklog
	sent    Type
	barrier bool // set for a barrier, whose CloseComplete nobody gets
}

// endsBatch reports whether a message is answered by ReadyForQuery.
func (t Type) endsBatch() bool { return t == Sync || t == Query || t == FunctionCall }

// endedBy reports whether a reply other than an error is the last one to the message.
func (t Type) endedBy(reply Type) bool {
	switch reply {
	case parseComplete:
		return t == Parse
	case bindComplete:
		return t == Bind
	case closeComplete:
		return t == Close
	case rowDescription, noData:
		return t == Describe
	case commandComplete, emptyQueryResponse, portalSuspended:
		return t == Execute
	}
	return reply == readyForQuery && t.endsBatch()
}

// A queue is first in, first out, and reuses its memory.
type queue struct {
	items  []expectation
	head   int
	weight int // the sum of the items' weights
	popped uint64
}

// pushed counts the expectations that have ever entered the queue.
func (q *queue) pushed() uint64 { return q.popped + uint64(len(q.items)-q.head) }

func (q *queue) empty() bool { return q.head == len(q.items) }

// front returns the oldest expectation, or a zero one.
func (q *queue) front() expectation {
	if q.empty() {
		return expectation{}
	}
	return q.items[q.head]
}

// back returns the newest expectation, or a zero one.
func (q *queue) back() expectation {
	if q.empty() {
		return expectation{}
	}
	return q.items[len(q.items)-1]
}

func (q *queue) push(e expectation) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		n := copy(q.items, q.items[q.head:])
		clear(q.items[n:])
		q.items, q.head = q.items[:n], 0
	}
	q.items = append(q.items, e)
	q.weight += int(e.weight)
}

func (q *queue) pop() expectation {
	e := q.items[q.head]
	q.items[q.head] = expectation{}
	q.weight -= int(e.weight)
	q.popped++
	q.head++
	if q.empty() {
		q.items, q.head = q.items[:0], 0
		if cap(q.items) > 256 { // An idle session does not keep the room that a long pipeline took.
			q.items = nil
		}
	}
	return e
}
