package faults

import (
	"slices"

	"github.com/skeg-project/skeg/pkg/resources"
)

func successIsTrue(h *History, report report) {
	for _, r := range h.Revisions {
		if len(r.Bad) > 0 && slices.ContainsFunc(h.Rollouts, func(o resources.RolloutSpec) bool {
			return o.Revision == r.Number && o.Phase == resources.PhaseComplete
		}) {
			report("revision %d was called complete, and has harmful flags: %v", r.Number, r.Bad)
		}
	}
	for _, what := range h.Idle {
		report("the cluster calls itself healthy, and %s", what)
	}
}

func undoLosesNothing(h *History, report report) {
	for _, act := range h.Acts {
		if act.Verb != "delete" {
			continue
		}
		// A delete may be the late effect of a revision that a newer one has replaced.
		var answerable []Revision
		for _, r := range h.Revisions {
			since := Span{r.Time, act.Time}
			if since.length() < 0 || h.undone(r) {
				continue
			}
			if since.length()-h.stalled(since) > lateness {
				answerable = nil
			}
			answerable = append(answerable, r)
		}
		drops := func(r Revision) bool { return r.Objects[act.Object] == "" }
		undone, found := find(h.Revisions, func(r Revision) bool { return drops(r) && h.undone(r) && r.Time.Before(act.Time) })
		if found && !slices.ContainsFunc(answerable, drops) {
			report("%s, for revision %d, which was rolled back", act, undone.Number)
		}
	}
}
