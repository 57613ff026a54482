package main

import (
	"math"
	"os"
	"os/exec"
	"testing"
)

func TestATreeKeepsTheTimeOfChildrenThatHaveExited(t *testing.T) {
	tree := processTree{root: os.Getpid()}
	own := tree.cpuSeconds()
	if math.IsNaN(own) {
		t.Skip("there is no /proc")
	}
	child := exec.Command("sh", "-c", "i=0; while [ $i -lt 100000 ]; do i=$((i + 1)); done")
	if err := child.Run(); err != nil {
		t.Fatal(err)
	}
	used := (child.ProcessState.UserTime() + child.ProcessState.SystemTime()).Seconds()
	// Each of the two times is rounded down to a tick.
	if got := tree.cpuSeconds() - own; got < used-2.0/ticksPerSecond {
		t.Errorf("the tree gained %.2f s from a child that used %.2f s", got, used)
	}
}
