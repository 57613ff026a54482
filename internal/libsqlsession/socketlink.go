package libsqlsession

import (
	"context"
	"math"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/hrana"
)

// asideBits turns a stream's id into that of a stream of the proxy's beside it. Clients count theirs from zero.
// If one did use such an id, the server would close the socket for opening a stream twice.
const asideBits = -0x5eed5eed

func (q *queue) send(requests []hrana.Request) ([]hrana.Result, error) { return q.ask(q.id, requests) }

func (q *queue) sendAside(requests []hrana.Request) ([]hrana.Result, error) {
	opened := slices.Concat([]hrana.Request{{Type: hrana.OpenStream}}, requests, []hrana.Request{{Type: hrana.CloseStream}})
	results, err := q.ask(q.id^asideBits, opened)
	if err != nil {
		return nil, err
	}
	return results[1 : len(results)-1], nil
}

// ask sends requests on a stream without a wait between them, and returns when all have been answered.
func (q *queue) ask(streamID int32, requests []hrana.Request) ([]hrana.Result, error) {
	s := q.socket
	results := make([]hrana.Result, len(requests))
	sizes := make(chan int, len(requests))
	for i, r := range requests {
		if r.Type != hrana.FetchCursor && r.Type != hrana.CloseCursor {
			r.StreamID = &streamID
		}
		err := s.post(&r, func(result hrana.Result, size int) {
			results[i] = result
			sizes <- size
		})
		if err != nil {
			return nil, err
		}
	}
	for range requests {
		select {
		case size := <-sizes:
			err := q.stream.memory.cover(size)
			if err != nil {
				return nil, err
			}
		case <-s.ctx.Done():
			return nil, context.Cause(s.ctx)
		}
	}
	return results, nil
}

// sendCursor opens the client's cursor, reads it to its end, and closes it.
func (q *queue) sendCursor(open *hrana.Request) (*hrana.Outcomes, error) {
	results, err := q.send([]hrana.Request{*open})
	if err != nil {
		return nil, err
	}
	if results[0].Error != nil { // sqld has no such cursor then, and would take a close_cursor for a violation.
		return &hrana.Outcomes{Error: results[0].Error}, nil
	}
	var entries []hrana.Entry
	for done := false; !done; {
		results, err = q.send([]hrana.Request{{Type: hrana.FetchCursor, CursorID: open.CursorID, MaxCount: new(uint32(math.MaxUint32))}})
		if err != nil {
			return nil, err
		}
		fetched := hrana.Fetched{Entries: []hrana.Entry{{Type: hrana.EntryError, Error: results[0].Error}}, Done: true}
		if results[0].Error == nil {
			fetched = hrana.Fetched{}
			err = hrana.DecodeReply(results[0].Response, &fetched)
		}
		if err != nil {
			return nil, err
		}
		entries = append(entries, fetched.Entries...)
		done = fetched.Done
	}
	_, err = q.send([]hrana.Request{{Type: hrana.CloseCursor, CursorID: open.CursorID}})
	if err != nil {
		return nil, err
	}
	return hrana.OutcomesOfCursor(open.Batch, entries)
}
