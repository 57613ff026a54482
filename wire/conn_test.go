package wire

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestPeekGathersSingleBytes(t *testing.T) {
	everySetup(t, func(t *testing.T, r *rig) {
		const message = "one byte at a time"
		done := r.start(t, func() error {
			for n := 1; n <= len(message); n++ {
				p, err := r.Client.Peek(n)
				if err != nil || string(p) != message[:n] {
					return errors.Join(err, fmt.Errorf("Peek(%d) = %q", n, p))
				}
				r.Client.WriteString("+")
			}
			return nil
		})
		for i := range len(message) {
			send(t, r.app, message[i:i+1])
			expect(t, r.app, "+")
		}
		must(t, await(t, done))
	})
}

func TestPeekShowsAWholeWindowFromAnyOffset(t *testing.T) {
	data := noise(4, Window+3)
	everySetup(t, func(t *testing.T, r *rig) {
		r.start(t, func() error {
			if err := r.Client.CopyN(io.Discard, 3); err != nil {
				return err
			}
			p, err := r.Client.Peek(Window)
			r.Server.Write(p)
			return err
		})
		send(t, r.app, string(data))
		expect(t, r.db, string(data[3:]))
	})
}

func TestBytesReadBeforeRunAreKept(t *testing.T) {
	everySetup(t, func(t *testing.T, r *rig) {
		send(t, r.app, "login, query")
		must(t, r.Client.CopyN(io.Discard, len("login, ")))
		r.relay(t)
		expect(t, r.db, "query")
	})
}

func TestAClaimedLengthAllocatesNothing(t *testing.T) {
	everySetup(t, func(t *testing.T, r *rig) {
		send(t, r.app, "short")
		must(t, closeWrite(r.app))
		got, err := r.Client.AppendN(nil, 1<<30)
		if string(got) != "short" || cap(got) > 64 || !errors.Is(err, io.EOF) || !Blames(err, Client) {
			t.Errorf("got %q with room for %d, and %v", got, cap(got), err)
		}
	})
}

func TestAppendNStopsAtItsLength(t *testing.T) {
	data := noise(5, 5*Window)
	everySetup(t, func(t *testing.T, r *rig) {
		r.start(t, func() error {
			message, err := r.Client.AppendN([]byte(">"), len(data))
			r.Server.Write(append(message, '|'))
			return errors.Join(err, r.Client.CopyN(r.Server, 4))
		})
		sent := async(func() error { _, err := r.app.Write(append(data, "next"...)); return err })
		expect(t, r.db, ">"+string(data)+"|next")
		must(t, await(t, sent))
	})
}

func TestGoneWaitsForUnreadBytes(t *testing.T) {
	everySetup(t, func(t *testing.T, r *rig) {
		send(t, r.app, "x")
		must(t, closeWrite(r.app))
		must(t, await(t, r.start(t, func() (err error) {
			_, err = r.Client.Peek(1)
			if r.Client.Gone() || r.Server.Readable() {
				return errors.New("gone with a byte unread, or readable with none")
			}
			r.Client.Discard(1)
			for !r.Client.Gone() && err == nil {
				err = r.Park()
			}
			return err
		})))
	})
}

// Plain text sent ahead of the handshake must never count as encrypted (CVE-2021-23214).
func TestTextAheadOfTheHandshakeFailsIt(t *testing.T) {
	r := setups[0].rig(t, portableDriver{})
	send(t, r.app, "Sinjected query")
	must(t, r.Client.CopyN(io.Discard, 1))
	server, _ := tlsConfigs()
	if err := r.Client.StartTLS(server); !Blames(err, Client) || r.Client.TLS() != nil || len(r.Client.Buffered()) > 0 {
		t.Errorf("StartTLS returned %v, and left %q", err, r.Client.Buffered())
	}
}

func TestAPeekedHelloStartsTheHandshake(t *testing.T) {
	r := setups[0].rig(t, portableDriver{})
	server, client := tlsConfigs()
	done := async(tls.Client(r.app, client).Handshake)
	_, err := r.Client.Peek(1)
	must(t, errors.Join(err, r.Client.StartTLS(server), await(t, done)))
	if state := r.Client.TLS(); state == nil || !state.HandshakeComplete || r.Server.TLS() != nil {
		t.Error("TLS does not tell the encrypted leg from the plain one")
	}
}

// roundTrip sends a message through the link and back.
func (r *rig) roundTrip(t testing.TB, message []byte) {
	_, sendErr := r.app.Write(message)
	_, receiveErr := io.ReadFull(r.db, message)
	_, replyErr := r.db.Write(message)
	_, err := io.ReadFull(r.app, message)
	if err := errors.Join(sendErr, receiveErr, replyErr, err); err != nil {
		t.Fatal(err)
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, s := range setups {
		b.Run(s.name, func(b *testing.B) {
			r := s.rig(b, s.driver(b))
			r.relay(b)
			message := make([]byte, 100)
			b.ReportAllocs()
			for b.Loop() {
				r.roundTrip(b, message)
			}
		})
	}
}
