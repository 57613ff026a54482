package pgwire

import (
	"errors"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/fenceproxy/fenceproxy/wire"
)

// patience only turns a hang into a failure.
const patience = 30 * time.Second

// errDone ends a link whose test has played its part.
var errDone = errors.New("done")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A rig makes relays whose far ends the test holds.
type rig struct {
	listener net.Listener
	driver   wire.Driver
}

func newRig(t testing.TB) *rig {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	must(t, err)
	driver, err := wire.NewDriver()
	must(t, err)
	t.Cleanup(func() { _ = listener.Close(); driver.Close() })
	return &rig{listener, driver}
}

// A passThrough changes no error.
type passThrough struct{ abandoned bool }

func (*passThrough) Amend(*Notice) Amendment { return Unchanged }
func (w *passThrough) Abandon(int)           { w.abandoned = true }

// connect returns a relay that is past its login.
func (g *rig) connect(t testing.TB) (r *Relay, client, server net.Conn) {
	address := g.listener.Addr().String()
	client, err := net.Dial("unix", address)
	must(t, err)
	accepted, err := g.listener.Accept()
	must(t, err)
	link := wire.NewLink(accepted, g.driver)
	link.SetDeadline(time.Now().Add(patience))
	must(t, link.Dial(t.Context(), address))
	server, err = g.listener.Accept()
	must(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	r = NewRelay(link)
	r.loggedIn, r.Watcher, r.HoldLimit = true, new(passThrough), 1<<30
	r.OnParameter = func(string, string) {}
	return r, client, server
}

// run runs the client's task beside RelayReplies. It returns nil if that task did.
func (r *Relay) run(task func() error) error {
	err := r.link.Run(func() error {
		if err := task(); err != nil {
			return err
		}
		return errDone
	}, r.RelayReplies)
	if errors.Is(err, errDone) {
		return nil
	}
	return err
}

func (r *Relay) forwardNext(request *Request) error {
	h, err := r.Next()
	if err != nil {
		return err
	}
	defer r.EndMessage(0)
	return r.Forward(h, request)
}
