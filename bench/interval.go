package main

import (
	"fmt"
	"math"
	"slices"
)

// An interval is an estimate, and how far its 95% confidence interval reaches on either side.
type interval struct{ value, margin float64 }

func (i interval) String() string { return fmt.Sprintf("%.3f ± %.3f", i.value, i.margin) }

// pairedRatio compares the mean rates of two targets, given one rate of each for every round.
// The margin comes from what the ratio leaves unexplained within each round (the delta method),
// so a slow spell that both targets share does not widen it.
func pairedRatio(rates, base []float64) interval {
	ratio := mean(rates) / mean(base)
	var squares float64
	for round := range rates {
		residual := rates[round] - ratio*base[round]
		squares += residual * residual
	}
	rounds := float64(len(rates))
	standardError := math.Sqrt(squares/(rounds-1)/rounds) / mean(base)
	return interval{ratio, studentT(rounds-1) * standardError}
}

// minRounds is the fewest for which studentT is right to two decimals.
const minRounds = 5

// studentT returns the 97.5th percentile of Student's t distribution, by its Cornish-Fisher series.
func studentT(degreesOfFreedom float64) float64 {
	x := 1 / degreesOfFreedom
	return 1.95996 + x*(2.37227+x*(2.82250+x*(2.55585+x*1.58953)))
}

func mean(values []float64) float64 {
	var sum float64
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}

// quantile returns NaN if there are no values.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return sorted[int(q*float64(len(sorted)-1))]
}
