package wire

import (
	"runtime"
	"sync/atomic"
	"testing"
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
