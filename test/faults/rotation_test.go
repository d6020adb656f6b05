//go:build long

package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// coverage counts the faults that began in each stage.
type coverage map[Stage]map[Kind]int

func (c coverage) add(h *History) {
	for _, f := range h.Faults {
		stage := h.stageHit(f)
		if c[stage] == nil {
			c[stage] = map[Kind]int{}
		}
		c[stage][f.Kind]++
	}
}

func (c coverage) String() string {
	var text strings.Builder
	for _, stage := range stages {
		if len(c[stage]) > 0 {
			fmt.Fprintf(&text, "\nfaults in %s: %s", stage, counts(c[stage]))
		}
	}
	return text.String()
}

func TestRotationsUnderFaults(t *testing.T) {
	total := coverage{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("rotation-", seed), func(t *testing.T) {
			s := RotationFromSeed(seed)
			runSeed(t, newJob(t, s), fmt.Sprint("make test-faults-rotation SEED=", seed), func(h *History) {
				own := coverage{}
				own.add(h)
				total.add(h)
				t.Logf("%d Secrets, read %d times%s", len(h.Stored), h.Reads, own)
				planned := slices.DeleteFunc(slices.Clone(s.Rotation.Events), func(e Event) bool { return e.Fault == nil })
				assert.Len(t, h.Faults, len(planned), "every planned fault must have happened")
				require.NotNil(t, h.rotation(), "the rotation never began")
				assert.Equal(t, s.Rotation.Abort, h.rotation().Aborted, "whether the rotation went back")
			})
		})
	}
	t.Logf("in all:%s", total)
	for _, stage := range []Stage{Trust, Sign, Retire} {
		for _, family := range slices.Sorted(maps.Keys(families)) {
			assert.True(t, slices.ContainsFunc(families[family], func(kind Kind) bool { return total[stage][kind] > 0 }), "%s met no %s", stage, family)
		}
	}
}
