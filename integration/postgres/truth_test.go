package postgres_test

import (
	"testing"

	"github.com/fenceproxy/fenceproxy/internal/cases"
)

func TestObserveTellsTheTruth(t *testing.T) {
	cases.Truth(t, dialect{bed: onOne(t)})
}
