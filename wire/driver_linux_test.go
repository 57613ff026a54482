package wire

import (
	"io"
	"os"
	"runtime/debug"
	"slices"
	"testing"
)

func TestARelayedMessageAllocatesNothing(t *testing.T) {
	r := setups[0].rig(t, setups[0].driver(t))
	r.relay(t)
	message := make([]byte, 100)
	allowed := 0.0
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		allowed = 1 // there sync.Pool drops a quarter of a round trip's four buffers, on purpose
	}
	if got := testing.AllocsPerRun(1000, func() { r.roundTrip(t, message) }); got > allowed {
		t.Errorf("%v allocations for each round trip", got)
	}
}

func TestAnIdleLinkHoldsNoBuffer(t *testing.T) {
	r := setups[0].rig(t, setups[0].driver(t))
	held := true
	done := r.start(t, pump(r.Client, r.Server), pump(r.Server, r.Client), func() (err error) {
		for !r.Draining() && err == nil {
			err = r.Park()
		}
		held = r.Client.in != nil || r.Client.out.loan != nil || r.Server.in != nil || r.Server.out.loan != nil
		return ErrAborted
	})
	r.roundTrip(t, make([]byte, 100))
	r.Drain()
	_ = await(t, done)
	if held {
		t.Error("a buffer is still borrowed")
	}
}

func TestALinkThatEndsGivesBackItsBuffer(t *testing.T) {
	r := setups[0].rig(t, setups[0].driver(t))
	done := r.start(t, func() error { return r.Client.CopyN(io.Discard, len("bye")) })
	send(t, r.app, "bye")
	must(t, await(t, done))
	if r.Client.in != nil {
		t.Error("the buffer is still borrowed")
	}
}

func TestNoDescriptorOutlivesItsLink(t *testing.T) {
	open := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(entries)
	}
	cycle := func() {
		everySetup(t, func(t *testing.T, r *rig) {
			r.relay(t)
			r.roundTrip(t, make([]byte, 1))
		})
	}
	cycle() // the runtime opens its own on first use
	before := open()
	cycle()
	if open() > before {
		t.Errorf("%d descriptors were open, and now %d are", before, open())
	}
}
