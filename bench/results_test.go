package main

import (
	"reflect"
	"testing"
	"time"
)

func TestStatementsCountInTheTurnInWhichTheyEnd(t *testing.T) {
	at := func(millis int64) time.Time { return time.UnixMilli(millis) }
	turns := []turn{
		{resumed: at(1000), settled: at(1100), paused: at(1600), stopped: at(1700), cpuSeconds: 0.25, serverCPUSeconds: 0.5},
		{resumed: at(3000), settled: at(3100), paused: at(3600), stopped: at(3700), cpuSeconds: 0.25, serverCPUSeconds: 1.5},
	}
	statements := []statement{
		{at(3200), 2 * time.Second},      // It began before the pause.
		{at(900), 1 * time.Millisecond},  // It is part of the warm-up.
		{at(1050), 2 * time.Millisecond}, // It uses CPU time, and is not timed.
		{at(1650), 2 * time.Millisecond}, // So does this one.
		{at(1200), 3 * time.Millisecond},
		{at(1500), 4 * time.Millisecond},
	}
	want := result{name: "a", rates: []float64{4, 2}, latencies: []float64{3000, 4000}, cpu: 100000, serverCPU: 400000}
	if got := newResult("a", 0, turns, statements); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestReadingALog(t *testing.T) {
	got, err := readLog("0 1 900 0 17 800\n1 2 42 0 18 6\n")
	want := []statement{{time.Unix(17, 800_000), 900 * time.Microsecond}, {time.Unix(18, 6000), 42 * time.Microsecond}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, log := range []string{"0 1 42 0 17\n", "0 3 failed 0 20 5\n"} {
		if _, err := readLog(log); err == nil {
			t.Errorf("the log %q gave figures", log)
		}
	}
}
