package pgwire

// This file shapes the replies to a request that StandsIn for a client's message.

// parsedAndBound is what a client is owed for its Parse and its Bind.
var parsedAndBound = appendHeader(appendHeader(nil, parseComplete, 0), bindComplete, 0)

// standInReply deals with a reply, other than an error, that the client's own message would not have drawn there.
// It reports whether it has consumed the reply.
func (r *Relay) standInReply(h Header, request *Request) (consumed bool, err error) {
	switch {
	case request.private():
		err = r.drop(h)
		if err == nil && h.Type == rowDescription && request.StandsIn == Parse {
			err = r.tell(parsedAndBound)
		}
		return true, err
	case request.StandsIn != Query || request.ending != nil:
		return false, nil
	case h.Type == noData:
		return true, r.drop(h)
	case h.Type == rowDescription:
		// The server describes a Query's write only once that has run, so an error comes with no description.
		request.description, err = readMessage(r.server, h)
		return true, err
	case request.description == nil:
		return false, nil
	}
	description := request.description
	request.description = nil
	if request.Audience == ToHold {
		request.Held = append(request.Held, description...)
		return false, nil
	}
	return false, r.tell(description)
}
