package wire

import (
	"errors"
	"fmt"
	"iter"
	"runtime/debug"
	"sync/atomic"
	"time"
)

// A task is a coroutine.
type task struct {
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
	over   bool
}

func (l *Link) newTask(run func() error) *task {
	t := new(task)
	t.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
		t.yield = yield
		err := protect(run)
		if l.err == nil {
			l.err = err
		}
	})
	return t
}

// suspend returns when the link next resumes its tasks, even if the link is ending.
func (l *Link) suspend() { l.turn.current.yield(struct{}{}) }

func protect(run func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = &PanicError{fmt.Sprint(p), debug.Stack()}
		}
	}()
	return run()
}

// A PanicError is a panic in a task. It ends that task's link and no other.
type PanicError struct {
	Value string
	Stack []byte
}

func (e *PanicError) Error() string { return "panic: " + e.Value }

// Park suspends the calling task until something may have changed: bytes came
// or left, another task called Wake, or the link began to drain. Callers loop
// on their own condition. It fails once the link is ending.
func (l *Link) Park() error {
	if l.err == nil {
		l.suspend()
	}
	return l.err
}

// ParkUntil is Park that returns at t at the latest.
func (l *Link) ParkUntil(t time.Time) error {
	alarm := time.AfterFunc(time.Until(t), l.askForTurn)
	defer alarm.Stop()
	return l.Park()
}

// Wake gives the link's other tasks a turn before it next waits.
func (l *Link) Wake() { l.turn.woken = true }

// Yield lets other links run, if this one has been working for a millisecond. Otherwise it costs
// one reading of the clock, so a long loop can call it on every pass. The link's other tasks may
// run meanwhile. It fails once the link is ending.
func (l *Link) Yield() error {
	if l.running && l.turn.isSpent() {
		l.turn.putOff = true
		for l.turn.putOff && l.err == nil {
			l.suspend()
		}
	}
	return l.err
}

// Offload runs work on a goroutine of its own, so that other links are not kept
// waiting for it. The link's other tasks go on, so work must not share state with them.
// Only so much work runs at once, so it may have to wait its turn.
func (l *Link) Offload(work func()) { l.offload(statementGate(), work) }

// OffloadLogin is Offload for the cryptography of a login. It may be called before Run too.
func (l *Link) OffloadLogin(work func()) {
	if l.running {
		l.offload(loginGate(), work)
		return
	}
	leave := loginGate().enter()
	defer leave()
	work()
}

func (l *Link) offload(g gate, work func()) {
	var finished atomic.Bool
	var failure error
	go func() {
		leave := g.enter()
		failure = protect(func() error { work(); return nil })
		leave()
		l.signal(&finished)
	}()
	for !finished.Load() {
		l.suspend()
	}
	if p, ok := errors.AsType[*PanicError](failure); ok {
		panic(p.Value + "\n" + string(p.Stack))
	}
}
