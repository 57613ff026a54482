package mysqlwire

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/fenceproxy/fenceproxy/wire"
)

const (
	errPacket     = "\xff\x25\x05#70100Query execution was interrupted"
	okMore        = "\x00\x01\x00\x0a\x00\x00\x00"
	eofMore       = "\xfe\x00\x00\x0a\x00"
	eofCursor     = "\xfe\x00\x00\x42\x00"
	eofOwnCursor  = "\xfe\x00\x00\x4a\x00"
	newEOF        = "\xfe\x00\x00\x02\x00\x00\x00"
	newEOFMore    = "\xfe\x00\x00\x0a\x00\x00\x00"
	newEOFCursor  = "\xfe\x00\x00\x42\x00\x00\x00"
	preparedOK    = "\x00\x01\x00\x00\x00\x01\x00\x02\x00\x00\x00\x00"
	nextOK        = "\x00\x07\x00\x02\x00\x00\x00"
	ping          = "\x01\x00\x00\x00\x0e"
	deprecatedEOF = mysql.CLIENT_DEPRECATE_EOF
)

// A script is a server's whole reply to one command.
type script struct {
	shape        Shape
	capabilities uint32
	reply        []string
}

var scripts = map[string]script{
	"an OK":                {Results, 0, []string{okPacket}},
	"a ping":               {Single, 0, []string{okPacket}},
	"an option":            {Single, deprecatedEOF, []string{eofPacket}},
	"rows":                 {Results, 0, []string{"\x02", "a", "b", eofPacket, "\x011\xfb", "\x00\x00", eofPacket}},
	"rows with no EOF":     {Results, deprecatedEOF, []string{"\x02", "a", "b", "\x011\xfb", "\x00\x00", newEOF}},
	"no rows":              {Results, 0, []string{"\x01", "a", eofPacket, eofPacket}},
	"results":              {Results, 0, []string{okMore, "\x01", "a", eofMore, "\x011", eofMore, okPacket}},
	"results with no EOF":  {Results, deprecatedEOF, []string{"\x01", "a", "\x011", newEOFMore, okMore, "\x01", "b", newEOF}},
	"a procedure's cursor": {Results, 0, []string{"\x01", "a", eofOwnCursor, "\x011", eofOwnCursor, okPacket}},
	"a cursor":             {Results, 0, []string{"\x01", "a", eofCursor}},
	"a cursor with no EOF": {Results, deprecatedEOF, []string{"\x01", "a", newEOFCursor}},
	"a fetch":              {Rows, 0, []string{"\x00\x00\x01", "\x00\x00\x02", eofCursor}},
	"cached columns":       {Results, 0, []string{"\x01\x00", eofPacket, "\x00\x00\x01", eofPacket}},
	"a statement":          {Prepared, 0, []string{preparedOK, "?", "?", eofPacket, "a", eofPacket}},
	"a statement, no EOF":  {Prepared, deprecatedEOF, []string{preparedOK, "?", "?", "a"}},
}

// A way is how a session gets a reply to the client.
type way func(*Relay, Shape) (Outcome, error)

func holdAndDeliver(limit int, overflow Overflow) way {
	return func(r *Relay, shape Shape) (Outcome, error) {
		reply, err := r.HoldRows(shape, limit, overflow)
		if err != nil {
			return Outcome{}, err
		}
		r.Deliver(reply)
		return reply.Outcome, nil
	}
}

var ways = map[string]way{
	"forwarded": (*Relay).Forward,
	"held":      holdAndDeliver(1<<20, EndSession),
	// No row fits in this limit, beside the room that is kept for the reply's end.
	"overflowing": holdAndDeliver(endRoom, PassRows),
}

// answer frames the packets that follow a command of one packet.
func answer(payloads ...string) []byte {
	return packets(append([]string{""}, payloads...)...)[headerSize:]
}

// relayTwo relays a command that gets the script's reply, and a ping.
func (g *rig) relayTwo(t *testing.T, s script, w way, fromServer []byte) (received []byte, first Outcome, err error) {
	// The third command stays unread, or the client would count as gone.
	received, err = g.run(t, []byte(strings.Repeat(ping, 3)), fromServer, with(s.capabilities), func(r *Relay) error {
		for i, shape := range []Shape{s.shape, Single} {
			command, _, err := r.Next(wire.Window)
			if err != nil {
				return err
			}
			r.Send(command, nil)
			outcome, err := w(r, shape)
			if err != nil {
				r.Fail(lost)
				return err
			}
			if _, known := r.Status(); known == outcome.Failed && shape != Prepared {
				t.Errorf("after %+v, that the status is known is %v", outcome, known)
			}
			if i == 0 {
				first = outcome
			}
		}
		return nil
	})
	return received, first, err
}

var lost = &Error{Code: CodeReadError, State: "08S01", Message: "lost"}

func eachScript(t *testing.T, test func(*testing.T, *rig, script, way)) {
	g := newRig(t)
	for name, s := range scripts {
		for how, w := range ways {
			t.Run(name+"/"+how, func(t *testing.T) { test(t, g, s, w) })
		}
	}
}

func TestAnErrorAtEveryPoint(t *testing.T) {
	eachScript(t, func(t *testing.T, g *rig, s script, w way) {
		for at := range len(s.reply) + 1 {
			reply, fails := s.reply, at < len(s.reply)
			if fails {
				reply = append(slices.Clone(s.reply[:at]), errPacket)
			}
			sent := slices.Concat(answer(reply...), answer(nextOK))
			received, outcome, err := g.relayTwo(t, s, w, sent)
			if err != nil || outcome.Failed != fails || !bytes.Equal(received, sent) {
				t.Errorf("point %d: %+v, %v; the client got\n%q, want\n%q", at, outcome, err, received, sent)
			}
		}
	})
}

// The client must get a start of the reply, and then the proxy's error unless a packet is torn.
func TestAHangUpAtEveryByte(t *testing.T) {
	eachScript(t, func(t *testing.T, g *rig, s script, w way) {
		whole := answer(s.reply...)
		for at := range len(whole) {
			received, _, err := g.relayTwo(t, s, w, whole[:at])
			if !wire.Blames(err, wire.Server) {
				t.Fatalf("byte %d: the relay returned %v", at, err)
			}
			passed := 0
			for passed < len(s.reply) && bytes.HasPrefix(received, answer(s.reply[:passed+1]...)) {
				passed++
			}
			told := bytes.Equal(received, answer(append(slices.Clone(s.reply[:passed]), string(lost.encode()))...))
			torn := len(received) > len(answer(s.reply[:passed]...)) && bytes.HasPrefix(whole[:at], received)
			if !told && !torn {
				t.Errorf("byte %d: the client got %q", at, received)
			}
		}
	})
}

func TestATornPacketIsNotFollowedByAnError(t *testing.T) {
	s := script{Results, 0, []string{"\x01", "a", eofPacket, "\x40" + strings.Repeat("x", 64)}}
	sent := answer(s.reply...)
	sent = sent[:len(sent)-1]
	received, _, err := newRig(t).relayTwo(t, s, (*Relay).Forward, sent)
	if !wire.Blames(err, wire.Server) || !bytes.Equal(received, sent) {
		t.Errorf("%v, and the client got %q", err, received)
	}
}

// The replies to commands that were sent together are read one by one, whichever of them fails.
func TestAnErrorInEachOfSeveralCommands(t *testing.T) {
	g, rows := newRig(t), scripts["rows"].reply
	for failing := range 3 {
		for at := range rows {
			replies := [][]string{rows, rows, rows}
			replies[failing] = append(slices.Clone(rows[:at]), errPacket)
			sent := slices.Concat(answer(replies[0]...), answer(replies[1]...), answer(replies[2]...))
			received, err := g.run(t, []byte(ping+ping), sent, with(0), func(r *Relay) error {
				if _, _, err := r.Next(wire.Window); err != nil {
					return err
				}
				for range replies {
					r.Send(r.QueryHead(), []byte("SELECT"))
				}
				for i := range replies {
					reply, err := r.Hold(Results, 1<<20)
					if err != nil {
						return err
					}
					if (reply.Err != nil) != (i == failing) {
						t.Errorf("command %d fails at %d, and reply %d has the error %v", failing, at, i, reply.Err)
					}
					if i == 1 {
						r.Deliver(reply)
					}
				}
				return nil
			})
			if err != nil || !bytes.Equal(received, answer(replies[1]...)) {
				t.Errorf("command %d fails at %d: %v, and the client got %q", failing, at, err, received)
			}
		}
	}
}

func TestAnUploadEndsInTheServersAnswer(t *testing.T) {
	numbered := func(seq uint32, payload string) []byte {
		return append(binary.LittleEndian.AppendUint32(nil, uint32(len(payload))|seq<<24), payload...)
	}
	g := newRig(t)
	for _, end := range []string{okPacket, errPacket} {
		fromClient := slices.Concat([]byte(ping), numbered(2, "line\n"), numbered(3, ""), []byte(ping))
		sent := slices.Concat(numbered(1, "\xfbfile"), numbered(4, end))
		received, err := g.run(t, fromClient, sent, with(0), func(r *Relay) error {
			command, _, err := r.Next(wire.Window)
			if err == nil {
				r.Send(command, nil)
				_, err = r.Forward(Results)
			}
			return err
		})
		if err != nil || !bytes.Equal(received, sent) {
			t.Errorf("%v, and the client got %q", err, received)
		}
	}
}
