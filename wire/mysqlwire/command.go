package mysqlwire

import (
	"errors"
	"io"
	"slices"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/wire"
)

// Next waits for the client's next command. Unless it is the caller's own, it lies in the connection's
// buffer, and is valid only until a reply is awaited.
//
// A large command is charged to the link's budget until EndCommand, and may have to wait for it. One that
// is longer than limit, or finds no memory, is dropped: only its kind and the place of a statement's id
// are returned, with ErrTooLong. For want of memory, that error is a *budget.Shortage too.
func (r *Relay) Next(limit int) (command []byte, own bool, err error) {
	p, err := r.client.Peek(headerSize)
	if err != nil {
		return nil, false, err
	}
	size := payloadSize(p)
	if size == 0 {
		return nil, false, r.client.malformed()
	}
	if headerSize+size > wire.Window || size > limit {
		command, err = r.take(size, limit)
		return command, true, err
	}
	p, err = r.client.Peek(headerSize + size)
	if err != nil {
		return nil, false, err
	}
	r.client.seq = p[3] + 1
	r.client.Discard(headerSize + size)
	return p[headerSize : headerSize+size], false, nil
}

// EndCommand says that the caller is done with the client's command, and with the replies that were held
// for it. kept is how many of the client's bytes it holds on to in all: prepared texts, and long data.
func (r *Relay) EndCommand(kept int) {
	r.link.Memory().Keep(kept)
	r.link.Memory().Release()
}

// An intake reads one large command.
type intake struct {
	client   *leg
	memory   *budget.Account
	reserved int
	packets  [][]byte
	size     int  // of the packets that have been opened
	unread   int  // of the last of them
	more     bool // another packet follows that
}

// take reads a command, whose first packet has that size, into memory of its own.
func (r *Relay) take(first, limit int) ([]byte, error) {
	const kindAndID = 5
	end := headerSize + min(first, kindAndID)
	p, err := r.client.Peek(end)
	if err != nil {
		return nil, err
	}
	start := slices.Clone(p[headerSize:end])
	in := intake{client: &r.client, memory: r.link.Memory(), more: true}
	err = in.reserve(first, limit, r.link)
	for err == nil && in.more {
		err = in.readPacket(limit)
	}
	err = tooLongIfShort(err)
	if errors.Is(err, ErrTooLong) {
		return start, in.drop(err)
	}
	if err != nil {
		return nil, err
	}
	in.memory.Return(in.reserved - budget.Copies*in.size)
	command := in.packets[0]
	if len(in.packets) > 1 {
		r.link.Offload(func() { command = slices.Concat(in.packets...) })
	}
	return command, nil
}

// reserve is the only wait for memory. Nothing says how long a command of several packets is, so
// it reserves plenty for one, and gives back the rest afterwards.
func (in *intake) reserve(first, limit int, link *wire.Link) error {
	if first > limit {
		return ErrTooLong
	}
	charge := budget.Copies * first
	if first == maxPayload {
		charge = max(charge, budget.Copies*min(limit, in.memory.Share()/budget.Copies))
	}
	err := in.memory.Reserve(charge, link.ParkUntil)
	if err == nil {
		in.reserved = charge
	}
	return err
}

func (in *intake) readPacket(limit int) error {
	if _, err := in.client.PeekReserved(headerSize); err != nil {
		return err
	}
	if err := in.open(); err != nil {
		return err
	}
	if in.size > limit {
		return ErrTooLong
	}
	missing := budget.Copies*in.size - in.reserved
	if missing > 0 {
		if err := in.memory.Grow(missing); err != nil {
			return err
		}
		in.reserved += missing
	}
	packet, err := in.client.ReadReserved(in.unread)
	in.packets = append(in.packets, packet)
	in.unread -= len(packet)
	return err
}

func (in *intake) open() error {
	size, err := in.client.open()
	in.size += size
	in.unread, in.more = size, size == maxPayload
	return err
}

// drop frees what has been read, and consumes the rest. It returns why, unless the connection fails.
func (in *intake) drop(why error) error {
	in.packets = nil
	in.memory.Return(in.reserved)
	for {
		if err := in.client.CopyN(io.Discard, in.unread); err != nil {
			return err
		}
		if !in.more {
			return why
		}
		if err := in.open(); err != nil {
			return err
		}
	}
}

// tooLongIfShort makes a shortage of memory an ErrTooLong as well, since callers go on from both alike.
func tooLongIfShort(err error) error {
	if _, short := errors.AsType[*budget.Shortage](err); short {
		return errors.Join(ErrTooLong, err)
	}
	return err
}
