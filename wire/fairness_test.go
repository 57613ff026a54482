package wire

import (
	"crypto/tls"
	"errors"
	"io"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

// bystanders returns enough relaying links for one of them to share a thread with r.
func (r *rig) bystanders(t *testing.T) (others []*rig) {
	for range runtime.GOMAXPROCS(0) {
		other := r.setup.rig(t, r.driver)
		other.relay(t)
		others = append(others, other)
	}
	return others
}

func TestALoopThatYieldsLetsOtherLinksRun(t *testing.T) {
	everySetup(t, func(t *testing.T, r *rig) {
		var stop atomic.Bool
		defer stop.Store(true)
		started := make(chan error, 1)
		done := r.start(t, func() (err error) {
			started <- nil
			for !stop.Load() && err == nil {
				err = r.Yield()
			}
			return err
		})
		must(t, await(t, started))
		for _, other := range r.bystanders(t) {
			send(t, other.app, "meanwhile")
			expect(t, other.db, "meanwhile")
		}
		stop.Store(true)
		must(t, await(t, done))
	})
}

// The link's own clock ends its turn, so the bystanders need only get through at all.
func TestABusyLinkLetsOtherLinksRun(t *testing.T) {
	for name, work := range map[string]func(r *rig) error{
		"reading": func(r *rig) error {
			p, err := r.Client.Peek(1)
			r.Client.Discard(min(len(p), 4<<10))
			time.Sleep(time.Millisecond) // It stands for work that is slower than the peer.
			return err
		},
		"writing": func(r *rig) error {
			_, err := r.Client.Write(make([]byte, 2*Window))
			time.Sleep(time.Millisecond)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			everySetup(t, func(t *testing.T, r *rig) {
				go func() { _, _ = io.Copy(io.Discard, r.app) }()
				go func() {
					for err := error(nil); err == nil; {
						_, err = r.app.Write(make([]byte, Window))
					}
				}()
				started := make(chan error, 1)
				var stop atomic.Bool
				defer stop.Store(true)
				r.start(t, func() (err error) {
					started <- work(r)
					for !stop.Load() && err == nil {
						err = work(r)
					}
					return err
				})
				must(t, await(t, started))
				for _, other := range r.bystanders(t) {
					for range 3 {
						send(t, other.app, "meanwhile")
						expect(t, other.db, "meanwhile")
					}
				}
			})
		})
	}
}

func TestAGateLetsInOnlyItsShare(t *testing.T) {
	g := make(gate, 2)
	started := time.Now()
	g.enter()
	g.enter()
	leave := g.enter()
	if waited := time.Since(started); waited < longestPass {
		t.Errorf("a third got in after %v", waited)
	}
	leave()
}

func TestWorkThatOutlastsItsPassFreesOneSlotOnly(t *testing.T) {
	g := make(gate, 1)
	leaveLate := g.enter()
	g <- struct{}{} // It gets in when the first pass expires, and has no expiry itself.
	leaveLate()
	if len(g) != 1 {
		t.Error("the late leaver freed another's slot")
	}
}

func TestAHandshakeComputesInsideTheGateAndWaitsOutside(t *testing.T) {
	r := setups[0].rig(t, setups[0].driver(t))
	serverConfig, clientConfig := tlsConfigs()
	serverConfig, clientConfig = serverConfig.Clone(), clientConfig.Clone()
	var signing, waiting int
	var signedAt time.Time
	serverConfig.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		signing, signedAt = len(loginGate()), time.Now()
		return nil, nil
	}
	clientConfig.VerifyConnection = func(tls.ConnectionState) error {
		for len(loginGate()) > 0 {
			runtime.Gosched()
		}
		waiting++
		return nil
	}
	started := time.Now()
	done := async(tls.Client(r.app, clientConfig).Handshake)
	must(t, errors.Join(r.Client.StartTLS(serverConfig), await(t, done)))
	if signing == 0 && signedAt.Sub(started) < longestPass || waiting != 1 || len(loginGate()) != 0 {
		t.Errorf("%d slots were taken while it computed, and %d afterwards", signing, len(loginGate()))
	}
}
