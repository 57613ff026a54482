package postgres_test

import (
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/cases"
)

func TestObserveTellsTheTruth(t *testing.T) {
	onEach(t, func(t *testing.T, b *bed) { cases.Truth(t, dialect{b}) })
}
