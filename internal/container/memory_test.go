package container

import (
	"runtime/debug"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

func TestLimits(t *testing.T) {
	const gb = 1_000_000_000
	realCgroup, realVariable := cgroupLimit, goMemLimit
	defer func() {
		cgroupLimit, goMemLimit = realCgroup, realVariable
		debug.SetMemoryLimit(realVariable)
	}()
	none := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	for name, c := range map[string]struct {
		cgroup                       memlimit.Provider
		variable, process, collector int64
	}{
		"neither":            {none, Unlimited, Unlimited, Unlimited},
		"cgroup":             {memlimit.Limit(10 * gb), Unlimited, 10 * gb, 8 * gb},
		"GOMEMLIMIT":         {none, 3 * gb, 3 * gb, 3 * gb},
		"lower GOMEMLIMIT":   {memlimit.Limit(10 * gb), 9 * gb, 9 * gb, 9 * gb},
		"greater GOMEMLIMIT": {memlimit.Limit(10 * gb), 20 * gb, 10 * gb, 20 * gb},
	} {
		cgroupLimit, goMemLimit = c.cgroup, c.variable
		debug.SetMemoryLimit(c.variable)
		LimitCollector()
		process, collector := MemoryLimit(), debug.SetMemoryLimit(-1)
		if process != c.process || collector != c.collector {
			t.Errorf("%s: the process has %d and the collector %d; want %d and %d", name, process, collector, c.process, c.collector)
		}
	}
}
