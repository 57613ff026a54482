package pgwire

// A Trailer is a statement of the proxy's own that runs right behind one of the
// client's, with nobody waiting between them. The client gets none of its results.
// It gets the end of its own statement only once the trailer has succeeded, so to
// the client an error in the trailer is an error in that statement.
//
// In a Query a trailer is part of the text. Behind an Execute it is a Call with the same Request.
type Trailer struct {
	// After is the number of the client's statement, counted as HoldTag is.
	After int
	// OnRow is called from the task that reads the server, and must not wait.
	OnRow func(row []string)
}

// belongsToTrailer reports whether a reply is a trailer's, or is the end of a statement that has one.
func (q *Request) belongsToTrailer(reply Type) bool {
	switch {
	case q.ending != nil:
		return true
	case reply == closeComplete:
		return q.trailersRun > 0 // A Call closes its statement after the tag.
	case reply == commandComplete || reply == portalSuspended:
		return q.trailersRun < len(q.Trailers) && q.Trailers[q.trailersRun].After == q.completed+1-q.SkipTags
	}
	return false
}

func (r *Relay) trailerResult(h Header, request *Request) error {
	message, err := readMessage(r.server, h)
	switch {
	case err != nil || h.Type == closeComplete:
		return err
	case request.ending == nil:
		request.ending = message
	case h.Type == dataRow:
		row, err := decodeRow(message[headerSize:])
		if err != nil {
			return err
		}
		request.Trailers[request.trailersRun].OnRow(row)
	case h.Type == commandComplete:
		return r.endTrailer(request)
	}
	return nil
}

// endTrailer releases the end of the client's statement.
func (r *Relay) endTrailer(request *Request) error {
	ending := request.ending
	request.ending = nil
	request.trailersRun++
	request.completed++
	if request.completed-request.SkipTags == request.HoldTag {
		request.Tag = ending
		return nil
	}
	return r.tell(ending)
}
