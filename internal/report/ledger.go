package report

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fenceproxy/fenceproxy/rewrite"
)

// These bound the ledger at about 16 MiB, whatever clients send.
const (
	maxAccounts = 2000
	maxNotes    = 4000
	maxSample   = 1000 // bytes
	maxName     = 128  // bytes of a table's name, or a login
)

// MaxSamples is how many statements are kept of each finding.
const MaxSamples = 3

// A ledger is what has become of writes under one policy, for each table and login.
type ledger struct {
	since time.Time

	mu       sync.RWMutex
	accounts map[accountKey]*account
	notes    map[noteKey]*note
}

func newLedger() *ledger {
	return &ledger{since: time.Now(), accounts: map[accountKey]*account{}, notes: map[noteKey]*note{}}
}

type accountKey struct{ protocol, table, login string }

// An account counts the writes of one login to one table, by action.
type account [rewrite.Rejected + 1]atomic.Int64

type noteKey struct {
	accountKey
	Finding
}

// A Finding is a kind of thing that the fence did to a write, or would do.
type Finding struct {
	Kind FindingKind `json:"kind"`
	// Observed is set if the write ran as sent, because of observe mode.
	Observed bool `json:"observed"`
	// Detail is a refusal's reason, the kept columns, or the cause in words.
	Detail string `json:"detail"`
	// Spared is set for a refusal that would not have changed the row.
	Spared bool `json:"spared,omitempty"`
}

// A FindingKind is a class of findings.
type FindingKind string

// The kinds.
const (
	Refused   FindingKind = "refused"
	Rejected  FindingKind = "rejected"
	FenceLost FindingKind = "fence-lost"
	Kept      FindingKind = "kept"
	Stamped   FindingKind = "stamped"
	Unjudged  FindingKind = "unjudged"
	Unfenced  FindingKind = "unfenced"
)

// FindingKinds lists the kinds, the gravest first.
var FindingKinds = []FindingKind{Refused, Rejected, FenceLost, Kept, Stamped, Unjudged, Unfenced}

// A note counts one finding, and keeps a few of its statements.
type note struct {
	count atomic.Int64
	// nextLook is when a statement is next worth working out, in nanoseconds since the ledger began.
	nextLook atomic.Int64

	mu       sync.Mutex
	samples  []string
	loggedAt time.Time
}

// entry returns the value under a key, which it adds if there is room, and else the one under overflow.
// overflow must have few values.
func entry[K comparable, V any](l *ledger, entries map[K]*V, most int, key K, overflow func(K) K) *V {
	l.mu.RLock()
	value := entries[key]
	if value == nil && len(entries) >= most {
		value = entries[overflow(key)]
	}
	l.mu.RUnlock()
	if value != nil {
		return value
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if entries[key] == nil && len(entries) >= most {
		key = overflow(key)
	}
	if entries[key] == nil {
		entries[key] = new(V)
	}
	return entries[key]
}

func otherAccount(key accountKey) accountKey {
	return accountKey{protocol: key.protocol, table: Other, login: Other}
}

func (l *ledger) count(key accountKey, action rewrite.Action) {
	entry(l, l.accounts, maxAccounts, key, otherAccount)[action].Add(1)
}

// note counts a finding. A finding past the bound is still counted under its kind, so that it bears on the verdict.
func (l *ledger) note(key accountKey, finding Finding) *note {
	finding.Detail = clip(finding.Detail, maxSample)
	n := entry(l, l.notes, maxNotes, noteKey{key, finding}, func(key noteKey) noteKey {
		key.accountKey, key.Detail = otherAccount(key.accountKey), Other
		return key
	})
	n.count.Add(1)
	return n
}

// eagerLooks is how many runs of a new finding are all looked at. Later ones are looked at once a second.
const eagerLooks = 16

// worthALook reports whether to work out the statement of this run. That is too slow to do for each.
func (l *ledger) worthALook(n *note) bool {
	now, next := int64(time.Since(l.since)), n.nextLook.Load()
	if now >= next && n.nextLook.CompareAndSwap(next, now+int64(time.Second)) {
		return true
	}
	return n.count.Load() <= eagerLooks
}

// sample keeps a statement if there is room. It reports whether the finding is
// due a log line: for each new sample, and otherwise once a minute.
func (n *note) sample(statement string) (due bool) {
	statement = clip(statement, maxSample)
	n.mu.Lock()
	defer n.mu.Unlock()
	fresh := statement != "" && len(n.samples) < MaxSamples && !slices.Contains(n.samples, statement)
	if fresh {
		n.samples = append(n.samples, statement)
	}
	due = fresh || time.Since(n.loggedAt) >= time.Minute
	if due {
		n.loggedAt = time.Now()
	}
	return due
}

// A Tally is a copy of the ledger.
type Tally struct {
	// Since is when the proxy started, or a reload last changed the policy.
	Since    time.Time
	Accounts []Account
}

// An Account is what has become of one login's writes to one table.
type Account struct {
	Protocol string
	// Table is empty for statements whose table is unknown.
	Table   string
	Login   string
	Actions map[rewrite.Action]int64
	Notes   []Note
}

// A Note is a finding, how often it came about, and some of its statements with their values removed.
type Note struct {
	Finding
	Count   int64    `json:"count"`
	Samples []string `json:"samples"`
}

func (l *ledger) tally() Tally {
	l.mu.RLock()
	counts, notes := maps.Clone(l.accounts), maps.Clone(l.notes)
	l.mu.RUnlock()

	accounts := map[accountKey]*Account{}
	accountOf := func(key accountKey) *Account {
		if accounts[key] == nil {
			accounts[key] = &Account{Protocol: key.protocol, Table: key.table, Login: key.login, Actions: map[rewrite.Action]int64{}}
		}
		return accounts[key]
	}
	for key, actions := range counts {
		for action := range actions {
			if count := actions[action].Load(); count > 0 {
				accountOf(key).Actions[rewrite.Action(action)] = count
			}
		}
	}
	for key, n := range notes {
		n.mu.Lock()
		samples := slices.Clone(n.samples)
		n.mu.Unlock()
		a := accountOf(key.accountKey)
		a.Notes = append(a.Notes, Note{Finding: key.Finding, Count: n.count.Load(), Samples: samples})
	}
	tally := Tally{Since: l.since}
	for _, a := range accounts {
		tally.Accounts = append(tally.Accounts, *a)
	}
	return tally
}

// Tally returns what has become of the writes under the policy in force.
func (h *Hub) Tally() Tally { return h.ledger.Load().tally() }

// StartAfresh empties the ledger. What one policy made of the app's writes says little about the next.
func (h *Hub) StartAfresh() { h.ledger.Store(newLedger()) }
