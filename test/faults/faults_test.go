package faults

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the first seed")
	seedCount  = flag.Uint64("seeds", 1, "how many seeds to run")
	faultCount = flag.Int("faults", 4, "how many faults each seed injects, at least 2")
	timed      = flag.Bool("timed", false, "also check what only a machine that is not overloaded can keep to")
)

func TestMain(m *testing.M) {
	Serve()
	m.Run()
}

func TestFaults(t *testing.T) {
	require.GreaterOrEqual(t, *faultCount, 2, "-faults")
	total := map[Kind]int{}
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed-", seed), func(t *testing.T) {
			job := newJob(t, FromSeed(seed, *faultCount))
			job.Scenario.Timed = *timed
			runSeed(t, job, fmt.Sprintf("make test-faults SEED=%d FAULTS=%d", seed, *faultCount), func(h *History) {
				for _, f := range h.Faults {
					total[f.Kind]++
				}
				assert.Len(t, h.Faults, *faultCount+len(job.Scenario.Failovers), "every planned fault must have happened")
				if job.Scenario.Version != newVersion && !slices.ContainsFunc(h.Revisions, func(r Revision) bool { return r.Version == newVersion }) {
					t.Error("the upgrade was never accepted")
				}
			})
		})
	}
	t.Logf("in all, faults: %s", counts(total))
}

// runSeed runs a job, and checks the invariants. more checks that the run did what its scenario planned.
func runSeed(t *testing.T, job Job, repeat string, more func(*History)) {
	defer func() {
		if t.Failed() {
			t.Logf("The logs and the history are in %s. To repeat it:\n\t%s", job.Dir, repeat)
		}
	}()
	h, err := job.Run(t.Context())
	require.NoError(t, err)
	t.Log(summary(h))
	for name, evidence := range Check(h) {
		t.Errorf("%s is broken:\n%s", name, excerpt(evidence))
	}
	for name, text := range h.Texts {
		if strings.HasSuffix(name, "skegd.log") && strings.Contains(text, "panic") {
			t.Errorf("a daemon panicked: see %s", name)
		}
	}
	if more(h); !t.Failed() {
		require.NoError(t, os.RemoveAll(job.Dir))
	}
}

func root(t *testing.T) string {
	dir, err := filepath.Abs("../..")
	require.NoError(t, err)
	return dir
}

func newJob(t *testing.T, s Scenario) Job {
	bin := filepath.Join(root(t), "bin")
	return Job{Scenario: s, Skegd: filepath.Join(bin, "skegd"), Skegctl: filepath.Join(bin, "skegctl"), Dir: filepath.Join(bin, "faults", filepath.Base(t.Name()))}
}

func excerpt(evidence []string) string {
	const shown = 5
	if len(evidence) > shown {
		evidence = append(evidence[:shown:shown], fmt.Sprintf("and %d more", len(evidence)-shown))
	}
	return strings.Join(evidence, "\n")
}

// summary counts what happened in a run, to show that the checkers had events to check.
func summary(h *History) string {
	faults, writes, acts := map[Kind]int{}, map[Outcome]int{}, map[string]int{}
	for _, f := range h.Faults {
		faults[f.Kind]++
	}
	for _, o := range h.Operations {
		if o.Write.Token != 0 {
			writes[o.Outcome]++
		}
	}
	for _, a := range h.Acts {
		acts[a.Lock]++
	}
	rollbacks := slices.DeleteFunc(slices.Clone(h.Revisions), func(r Revision) bool { return !r.BySkeg })
	var failovers strings.Builder
	for _, f := range h.Failovers {
		if gap, moved := h.gap(f); moved {
			fmt.Fprintf(&failovers, "the floating address was back %s after a %s\n", gap.length().Round(time.Millisecond), f.Kind)
		}
	}
	return failovers.String() + fmt.Sprintf("faults: %s\nwrites: %s\nacts under locks: %s\nrevisions: %d, rollbacks and phases: %d, resumptions: %d, restarts by skeg: %d, ends on %s",
		counts(faults), counts(writes), counts(acts),
		len(h.Revisions), len(rollbacks), strings.Count(h.Texts["resumptions"], "\n"), len(h.stoppedBySkeg()), h.head().Version)
}

func counts[K ~string](by map[K]int) string {
	var total int
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(by)) {
		total, parts = total+by[key], append(parts, fmt.Sprint(key, " ", by[key]))
	}
	return fmt.Sprintf("%d (%s)", total, strings.Join(parts, ", "))
}
