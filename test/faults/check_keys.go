package faults

import (
	"maps"
	"slices"

	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// reloaded lists the components that each stage may restart in a rotation of all keys, as the manual has it.
var reloaded = map[Stage][]config.ComponentName{
	Trust:    components[1:],
	Sign:     {config.ComponentAPIServer, config.ComponentControllerManager},
	SignBack: {config.ComponentAPIServer, config.ComponentControllerManager},
	Retire:   components[1:],
}

// replacedBy gives the scope that replaces each file of root keys, if that is not the CAs'.
var replacedBy = map[pki.File]pki.Scope{pki.ServiceAccountKey: pki.ScopeServiceAccountKey, pki.EncryptionConfig: pki.ScopeEncryptionKey}

func keysOutliveTheirData(h *History, report report) {
	for _, what := range h.Unreadable {
		report("an acknowledged Secret cannot be read: %s", what)
	}
	rotation := h.rotation()
	if rotation != nil && stageOf(rotation) != Done {
		return // ends-somewhere reports it
	}
	agreed := map[pki.File]string{}
	for _, node := range slices.Sorted(maps.Keys(h.LastKeys)) {
		for file, last := range h.LastKeys[node] {
			scope, ok := replacedBy[file]
			if !ok {
				scope = pki.ScopeCA
			}
			first, replaced := h.FirstKeys[node][file], rotation != nil && !rotation.Aborted && pki.Scope(rotation.Scope).Covers(scope)
			switch other, seen := agreed[file]; {
			case !replaced && last != first:
				report("%s's %s was %q, and ends as %q", node, file, first, last)
			case replaced && last == first:
				report("%s still has the %s that the rotation was to replace", node, file)
			case seen && last != other:
				report("%s's %s ends as %q, and another node's as %q", node, file, last, other)
			}
			agreed[file] = last
		}
	}
}

// lastRollouts returns the last state of each rollout, oldest first.
func (h *History) lastRollouts() (all []resources.RolloutSpec) {
	last := map[int64]resources.RolloutSpec{}
	for _, r := range h.Rollouts {
		last[r.Revision] = r
	}
	for _, revision := range slices.Sorted(maps.Keys(last)) {
		all = append(all, last[revision])
	}
	return all
}

// rotation returns the last state of the run's rotation, or nil if it had none.
func (h *History) rotation() *resources.Rotation {
	for _, r := range slices.Backward(h.lastRollouts()) {
		if r.Rotation != nil {
			return r.Rotation
		}
	}
	return nil
}

// reloads returns how often the rotation may have restarted a process's instance: once in each stage that needs it, and once more to
// undo a failed step.
func (h *History) reloads(p Process) (count int) {
	seen := map[Stage]bool{}
	for _, r := range h.lastRollouts() {
		stage := stageOf(r.Rotation)
		if !seen[stage] && slices.Contains(reloaded[stage], p.Component) {
			count++
		}
		if f := r.Failure; stage != "" && f != nil && f.Node == p.Node && f.Component == p.Component {
			count++
		}
		seen[stage] = true
	}
	return count
}

// stageHit returns the stage that the newest revision asked for when a fault began.
func (h *History) stageHit(f Fault) (stage Stage) {
	rollouts := h.lastRollouts()
	for _, revision := range h.Revisions {
		if r, ok := find(rollouts, func(r resources.RolloutSpec) bool { return r.Revision == revision.Number }); ok && r.Rotation != nil && revision.Time.Before(f.From) {
			stage = stageOf(r.Rotation)
		}
	}
	return stage
}
