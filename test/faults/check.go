package faults

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/pkg/resources"
)

// report takes one piece of evidence against an invariant.
type report func(format string, args ...any)

// invariants maps each invariant to its checker. A checker reports only what a slow machine cannot explain.
var invariants = map[string]func(*History, report){
	"acknowledged-is-durable": acknowledgedIsDurable,
	"daemon-is-not-data-path": daemonIsNotDataPath,
	"boots-alone":             bootsAlone,
	"one-writer":              oneWriter,
	"one-at-a-time":           oneAtATime,
	"smallest-restart":        smallestRestart,
	"ends-somewhere":          endsSomewhere,
	"deletes-only-its-own":    deletesOnlyItsOwn,
	"secrets-stay-in":         secretsStayIn,
	"success-is-true":         successIsTrue,
	"undo-loses-nothing":      undoLosesNothing,
	"keys-outlive-their-data": keysOutliveTheirData,
	"address-on-one-node":     addressOnOneNode,
	"address-comes-back":      addressComesBack,
}

// Check returns the evidence against each invariant that the history breaks.
func Check(h *History) map[string][]string {
	broken := map[string][]string{}
	for name, check := range invariants {
		check(h, func(format string, args ...any) { broken[name] = append(broken[name], fmt.Sprintf(format, args...)) })
	}
	return broken
}

const (
	manifestsLock = "manifests"
	leaderLock    = "leader"
	// lateness is how long a daemon may take to notice that it lost a lock, and for its writes to land, when no fault
	// delays it.
	lateness = 10 * time.Second
)

func oneWriter(h *History, report report) {
	for n, a := range h.Terms {
		for _, b := range h.Terms[:n] {
			if both := a.within(b.Span); a.Lock == b.Lock && a.Node != b.Node && both.length()-h.stalled(both) > lateness {
				report("%s and %s both had the %s lock from %s", a.Node, b.Node, a.Lock, both)
			}
		}
	}
	for _, act := range h.Acts {
		if !slices.ContainsFunc(h.Terms, func(t Term) bool {
			since := Span{t.To, act.Time}
			return t.Node == act.Node && t.Lock == act.Lock && !t.From.After(act.Time) && since.length()-h.stalled(since) <= lateness
		}) {
			report("%s, without the %s lock", act, act.Lock)
		}
	}
	if len(h.Problems) == 0 {
		for _, name := range h.driftedObjects() {
			report("ConfigMap %s ends as %q, and revision %d wants %q", name, h.Objects[name], h.head().Number, h.head().Objects[name])
		}
	}
}

// driftedObjects names the ConfigMaps that differ from the newest revision, for example after a late write that was not
// repaired.
func (h *History) driftedObjects() (names []string) {
	wanted := h.head().Objects
	for name := range merged(h.Objects, wanted) {
		if wanted[name] != h.Objects[name] && (wanted[name] != "" || name != adoptedObject) {
			names = append(names, name)
		}
	}
	return names
}

func endsSomewhere(h *History, report report) {
	last := map[int64]resources.RolloutSpec{}
	for _, r := range h.Rollouts {
		last[r.Revision] = r
		if stopped(r) && !strings.Contains(r.Reason, "skegctl") {
			report("revision %d is %s, and does not say what to do: %q", r.Revision, r.Phase, r.Reason)
		}
	}
	if r := h.rotation(); r != nil && stageOf(r) != Done {
		report("with all faults healed, the rotation stays in %s", stageOf(r))
	}
	for _, problem := range h.Problems {
		report("with all faults healed, the cluster did not converge: %s", problem)
	}
	if len(h.Problems) > 0 {
		return
	}
	head := h.head()
	if phase := last[head.Number].Phase; phase != resources.PhaseComplete || len(head.Bad) > 0 {
		report("the cluster calls itself healthy at revision %d, which is %q and has bad flags for %v", head.Number, phase, head.Bad)
	}
	for _, p := range h.Processes {
		if want := head.inputs(p.Component); !p.Ended && p.Inputs != want {
			report("%s is left running, and revision %d wants %+v", p, head.Number, want)
		}
	}
}

func stopped(r resources.RolloutSpec) bool {
	return r.Phase == resources.PhasePaused || r.Phase == resources.PhaseFailed
}

func deletesOnlyItsOwn(h *History, report report) {
	for _, what := range slices.Sorted(maps.Keys(h.Before)) {
		if after, seen := h.After[what]; seen && after != h.Before[what] {
			report("%s was %q, and ends as %q", what, h.Before[what], after)
		}
	}
	for _, act := range h.Acts {
		if act.Verb != "delete" {
			continue
		}
		wants := func(r Revision) bool { return r.Objects[act.Object] != "" }
		first := slices.IndexFunc(h.Revisions, wants)
		if first < 0 || act.Object == adoptedObject {
			report("%s, which skeg did not make", act)
		} else if !slices.ContainsFunc(h.Revisions[first:], func(r Revision) bool { return !wants(r) && r.Time.Before(act.Time) }) {
			report("%s, which every revision since %d wanted", act, h.Revisions[first].Number)
		}
	}
}

func secretsStayIn(h *History, report report) {
	for what, secret := range h.Secrets {
		encoded := base64.RawStdEncoding.EncodeToString([]byte(secret))
		for where, text := range h.Texts {
			if strings.Contains(text, secret) || strings.Contains(text, encoded) {
				report("%s is in %s", what, where)
			}
		}
	}
}
