package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/fenceproxy/fenceproxy/policy"
)

const (
	// warmUp is how long a target runs before its first turn. A new PostgreSQL process starts slowly.
	warmUp = time.Second
	// slowStretch is how many times longer the turns of a slow load are. It has that many times fewer rounds.
	slowStretch = 10
	// profileSeconds is how long a CPU profile takes.
	profileSeconds = 4
)

// race runs a load on fresh proxies, and prints its table.
func (s *stack) race(l load) error {
	peer, err := s.startPeer(l.tls)
	defer peer.stop()
	if err != nil {
		return err
	}
	targets := []*target{peer}
	strategies := []policy.Strategy{policy.Inline}
	if l.verify && s.verify {
		strategies = append(strategies, policy.Verify)
	}
	for _, strategy := range strategies {
		for _, binary := range s.binaries {
			proxy, err := s.startProxy(binary, strategy, l.tls)
			defer proxy.stop()
			if err != nil {
				return err
			}
			targets = append(targets, proxy)
		}
	}
	return s.runRounds(l, targets)
}

// runRounds gives each target a turn in every round, and prints the table. The peer comes first in targets.
//
// The machine's speed changes from one second to the next, so turns are short. To that end each
// target's clients stay connected from the first round to the last, and pause between their turns.
func (s *stack) runRounds(l load, targets []*target) error {
	table := table{peer: 0, firstBinary: none, direct: none}
	if len(s.binaries) > 1 {
		table.firstBinary = 1
	}
	if s.direct || l.direct {
		table.direct = len(targets)
		targets = append(targets, &target{name: "direct", addr: s.upstream, tls: l.tls})
	}

	runners := make([]runner, len(targets))
	for i, t := range targets {
		started, err := l.generate(s, t, lane{i, len(targets)})
		if err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
		defer started.abandon()
		time.Sleep(warmUp)
		started.pause()
		runners[i] = started
	}
	turns := s.takeTurns(l, targets, runners)
	for i, t := range targets {
		if err := s.profileCPU(l, t, runners[i]); err != nil {
			return err
		}
	}
	for i, t := range targets {
		statements, err := runners[i].finish()
		if err == nil && len(statements) == 0 {
			err = errors.New("no statement ran")
		}
		if err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
		table.results = append(table.results, newResult(t.name, usageOf(t.process).peak, turns[i], statements))
	}
	return table.print(os.Stdout)
}

// A turn is a time in which only one target had load.
type turn struct {
	// The rate is taken from settled to paused. Some clients go on until stopped, to end a statement.
	resumed, settled, paused, stopped time.Time
	// cpuSeconds and serverCPUSeconds are what the target and the server used, from resumed to stopped.
	cpuSeconds, serverCPUSeconds float64
}

// takeTurns returns the turns of each target. Their order is drawn anew for every round.
func (s *stack) takeTurns(l load, targets []*target, runners []runner) [][]turn {
	rounds, length := s.rounds, s.turn
	if l.slow {
		rounds, length = max(minRounds, rounds/slowStretch), length*slowStretch
	}
	server := processTree{root: s.serverPID}
	serverBefore := server.cpuSeconds()
	turns := make([][]turn, len(targets))
	for range rounds {
		for _, i := range rand.Perm(len(targets)) {
			before := usageOf(targets[i].process).cpuSeconds
			taken := takeTurn(runners[i], length)
			taken.cpuSeconds = usageOf(targets[i].process).cpuSeconds - before
			serverAfter := server.cpuSeconds()
			taken.serverCPUSeconds = serverAfter - serverBefore
			serverBefore = serverAfter
			turns[i] = append(turns[i], taken)
		}
	}
	return turns
}

func takeTurn(clients runner, length time.Duration) turn {
	taken := turn{resumed: time.Now()}
	clients.resume()
	// The start is not timed. In it the server ends the last target's statements, and the processors' caches fill again.
	time.Sleep(length / 3)
	taken.settled = time.Now()
	time.Sleep(length)
	taken.paused = time.Now()
	clients.pause()
	taken.stopped = time.Now()
	return taken
}

func (s *stack) profileCPU(l load, t *target, clients runner) error {
	if s.profiles == "" || t.pprof == "" {
		return nil
	}
	clients.resume()
	defer clients.pause()
	return s.saveProfile(t, fmt.Sprint("profile?seconds=", profileSeconds), l.name)
}
