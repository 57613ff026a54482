package main

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestStudentTAgreesWithTheTables(t *testing.T) {
	for degrees, want := range map[float64]float64{minRounds - 1: 2.776, 9: 2.262, 39: 2.023, 1000: 1.962} {
		if got := studentT(degrees); math.Abs(got-want) > 0.005 {
			t.Errorf("%v degrees of freedom: got %.3f, want %v", degrees, got, want)
		}
	}
}

func TestDriftThatBothTargetsShareLeavesNoMargin(t *testing.T) {
	got := pairedRatio([]float64{90, 180, 360, 45, 90}, []float64{100, 200, 400, 50, 100})
	if got.String() != "0.900 ± 0.000" {
		t.Errorf("got %s", got)
	}
}

func TestTheIntervalHoldsTheTrueRatioNineteenTimesInTwenty(t *testing.T) {
	const trials, truth = 4000, 0.8
	random := rand.New(rand.NewPCG(1, 2))
	noise := func() float64 { return 1 + 0.1*random.NormFloat64() }
	for _, rounds := range []int{minRounds, 50} {
		held := 0
		for range trials {
			var rates, base []float64
			for range rounds {
				machine := 7000 + 6000*random.Float64()
				rates = append(rates, truth*machine*noise())
				base = append(base, machine*noise())
			}
			got := pairedRatio(rates, base)
			if math.Abs(got.value-truth) <= got.margin {
				held++
			}
		}
		if share := float64(held) / trials; share < 0.935 || share > 0.965 {
			t.Errorf("with %d rounds it held in %.3f of the trials", rounds, share)
		}
	}
}
