package mysqlwire

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/budget"
	"github.com/fenceproxy/fenceproxy/wire"
)

// framed splits a message into packets, which are numbered from 0.
func framed(message string) []byte {
	var payloads []string
	for more := true; more; {
		n := min(len(message), maxPayload)
		payloads, message, more = append(payloads, message[:n]), message[n:], n == maxPayload
	}
	return packets(payloads...)
}

func within(b *budget.Budget) func(*Relay) error {
	return func(r *Relay) error { r.link.SetBudget(b); return nil }
}

func isShortage(err error) bool {
	_, short := errors.AsType[*budget.Shortage](err)
	return short
}

func TestALargeCommandIsChargedOrDropped(t *testing.T) {
	const MiB = 1 << 20
	g := newRig(t)
	for name, c := range map[string]struct {
		size, limit, memory int
		tooLong, short      bool
	}{
		"one packet":                {size: MiB, limit: 2 * MiB, memory: 4 * MiB},
		"a full packet":             {size: maxPayload, limit: 99 * MiB, memory: 200 * MiB},
		"more than its share":       {size: 18 * MiB, limit: 99 * MiB, memory: 48 * MiB},
		"past the limit":            {size: MiB, limit: MiB - 1, memory: 4 * MiB, tooLong: true},
		"later past the limit":      {size: 17 * MiB, limit: 17*MiB - 1, memory: 200 * MiB, tooLong: true},
		"past the budget":           {size: MiB, limit: 99 * MiB, memory: MiB, tooLong: true, short: true},
		"past the budget, and long": {size: 17 * MiB, limit: 99 * MiB, memory: MiB, tooLong: true, short: true},
		"later past the budget":     {size: 18 * MiB, limit: 99 * MiB, memory: 40 * MiB, tooLong: true, short: true},
	} {
		t.Run(name, func(t *testing.T) {
			message := "\x03head" + strings.Repeat("x", c.size-5)
			memory := budget.New(c.memory)
			_, err := g.run(t, append(framed(message), ping...), nil, within(memory), func(r *Relay) error {
				command, _, err := r.Next(c.limit)
				want, charge := message, budget.Copies*c.size
				if c.tooLong {
					want, charge = "\x03head", 0
				}
				if errors.Is(err, ErrTooLong) != c.tooLong || isShortage(err) != c.short || string(command) != want || memory.Used() != charge {
					t.Errorf("got %d bytes for a charge of %d, %v", len(command), memory.Used(), err)
				}
				if wantSeq := byte(c.size/maxPayload + 1); r.client.seq != wantSeq {
					t.Errorf("the answer would be packet %d, want %d", r.client.seq, wantSeq)
				}
				r.EndCommand(0)
				command, _, err = r.Next(c.limit)
				if !bytes.Equal(command, []byte{ComPing}) || memory.Used() != 0 {
					t.Errorf("the next command is %.9q, with %d bytes charged", command, memory.Used())
				}
				return err
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestAHeldReplyIsChargedUntilItIsDelivered(t *testing.T) {
	row := "\xfc\xe8\x03" + strings.Repeat("x", 1000)
	sent := answer(slices.Concat([]string{"\x01", "a", eofPacket}, slices.Repeat([]string{row}, 200), []string{eofPacket})...)
	g := newRig(t)
	for limit, short := range map[int]bool{1 << 20: false, 400 << 10: true} {
		memory := budget.New(limit)
		received, err := g.run(t, []byte(ping+ping), sent, within(memory), func(r *Relay) error {
			_, _, _ = r.Next(wire.Window)
			reply, err := r.HoldRows(Results, 1<<20, PassRows)
			if err != nil {
				return err
			}
			if reply.Overflowed != short || isShortage(reply.Shortage) != short || (memory.Used() < len(sent)) != short {
				t.Errorf("within %d bytes, %d are charged: %v", limit, memory.Used(), reply.Shortage)
			}
			r.Deliver(reply)
			if memory.Used() != 0 {
				t.Errorf("%d bytes are still charged", memory.Used())
			}
			return nil
		})
		if err != nil || !bytes.Equal(received, sent) {
			t.Errorf("%v, and the client got %d of %d bytes", err, len(received), len(sent))
		}
	}
}
