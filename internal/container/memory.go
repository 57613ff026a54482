// Package container finds out how much memory the process may use.
package container

import (
	"math"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Unlimited is the limit of a process that has none.
const Unlimited = math.MaxInt64

// goMemLimit is GOMEMLIMIT, as the runtime read it before LimitCollector could change it.
var goMemLimit = debug.SetMemoryLimit(-1)

// cgroupLimit is a variable so that tests can stand in for the kernel.
var cgroupLimit = memlimit.FromCgroup

// MemoryLimit returns the lower of GOMEMLIMIT and the cgroup's limit, in bytes.
func MemoryLimit() int64 { return min(goMemLimit, cgroupBytes()) }

// LimitCollector makes Go's collector free garbage before the kernel would kill the process for it.
// A GOMEMLIMIT is the operator's own choice, and stays.
func LimitCollector() {
	if goMemLimit != Unlimited {
		return
	}
	limit := cgroupBytes()
	if limit != Unlimited {
		// The rest is for what the collector cannot see: socket buffers, the binary and the C parser.
		limit = limit / 10 * 8
	}
	debug.SetMemoryLimit(limit)
}

func cgroupBytes() int64 {
	limit, err := cgroupLimit()
	if err != nil { // The process has no cgroup that it can read, or one with no limit.
		return Unlimited
	}
	return int64(min(limit, Unlimited))
}
