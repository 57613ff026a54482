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

	"github.com/prometheus/procfs"
)

const mib = 1 << 20

// A usage is what a process has used so far, with memory in resident bytes.
type usage struct{ cpuSeconds, now, peak float64 }

// usageOf returns NaNs for a direct connection, and where there is no /proc.
func usageOf(t *target) usage {
	unknown := usage{math.NaN(), math.NaN(), math.NaN()}
	if t.process == nil {
		return unknown
	}
	proc, err := procfs.NewProc(t.process.Pid)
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

func (s *stack) saveProfile(t *target, kind, name string) error {
	response, err := http.Get("http://" + t.pprof + "/debug/pprof/" + kind)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	profile, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("no profile: %s", response.Status))
	}
	path := filepath.Join(s.profiles, name+".prof")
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
