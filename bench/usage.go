package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/fenceproxy/fenceproxy/internal/testbed"
)

const mib = 1 << 20

// A usage is what a process has used so far, with memory in resident bytes.
type usage struct{ cpuSeconds, now, peak float64 }

// usageOf returns NaNs for no process, and where there is no /proc.
func usageOf(process *testbed.Process) usage {
	unknown := usage{math.NaN(), math.NaN(), math.NaN()}
	if process == nil {
		return unknown
	}
	proc, err := procfs.NewProc(process.Pid)
	if err != nil {
		return unknown
	}
	stat, statErr := proc.Stat()
	status, statusErr := proc.NewStatus()
	if statErr != nil || statusErr != nil {
		return unknown
	}
	return usage{stat.CPUTime(), float64(status.VmRSS), float64(status.VmHWM)}
}

// ticksPerSecond is the unit of the times in /proc.
const ticksPerSecond = 100

// A processTree is a process and its descendants.
type processTree struct {
	root int
	// outsiders are the other processes of the last reading. To read them after every turn would take longer than the turn.
	outsiders map[int]bool
}

// cpuSeconds includes the descendants that have exited. It is NaN where there is no /proc.
func (t *processTree) cpuSeconds() float64 {
	procs, err := procfs.AllProcs()
	if err != nil {
		return math.NaN()
	}
	ticks, children, outsiders := map[int]int{}, map[int][]int{}, map[int]bool{}
	for _, proc := range procs {
		outsiders[proc.PID] = true
		if t.outsiders[proc.PID] {
			continue
		}
		stat, err := proc.Stat()
		if err != nil {
			continue // It has just exited, and its time will show as its parent's.
		}
		ticks[stat.PID] = int(stat.UTime+stat.STime) + stat.CUTime + stat.CSTime
		children[stat.PPID] = append(children[stat.PPID], stat.PID)
	}
	total := 0
	for members := []int{t.root}; len(members) > 0; members = members[1:] {
		pid := members[0]
		total += ticks[pid]
		delete(outsiders, pid)
		members = append(members, children[pid]...)
	}
	t.outsiders = outsiders
	return float64(total) / ticksPerSecond
}

func (s *stack) saveProfile(t *target, kind, load string) error {
	response, err := http.Get("http://" + t.pprof + "/debug/pprof/" + kind)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	profile, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("no profile: %s", response.Status))
	}
	path := filepath.Join(s.profiles, load+"-"+strings.ReplaceAll(t.name, " ", "-")+".prof")
	fmt.Println("  go tool pprof -top", path)
	return errors.Join(os.MkdirAll(s.profiles, 0o755), os.WriteFile(path, profile, 0o644))
}

func processorName() string {
	info, _ := os.ReadFile("/proc/cpuinfo") // Only Linux has this file.
	if name := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); name != nil {
		return string(name[1])
	}
	return "CPU"
}
