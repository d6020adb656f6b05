package faults

import (
	"slices"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

var components = []config.ComponentName{
	config.ComponentBalancer, config.ComponentEtcd, config.ComponentAPIServer, config.ComponentControllerManager, config.ComponentScheduler,
}

func leaderElected(component config.ComponentName) bool {
	return component == config.ComponentControllerManager || component == config.ComponentScheduler
}

func daemonIsNotDataPath(h *History, report report) {
	for _, calm := range h.Calms {
		for _, p := range h.Processes {
			if p.Ended && calm.contains(p.To) {
				report("%s ended while only daemons were at fault", p)
			}
		}
		if len(calm.Failures) > 0 {
			report("%d of %d Kubernetes requests failed while only daemons were at fault, first: %s", len(calm.Failures), calm.Probes, calm.Failures[0])
		}
	}
}

func bootsAlone(h *History, report report) {
	for _, boot := range h.Boots {
		for _, component := range components {
			instances := h.instances(boot.Node, component)
			mark, wanted := boot.Pods[component]
			started, runs := find(instances, func(p Process) bool { return boot.contains(p.From) })
			// The API server's clients wait for it, and it cannot be ready without etcd.
			if !wanted || (!runs && !leaderElected(component)) {
				report("%s did not start %s while it was alone, %s", boot.Node, component, boot.Span)
				continue
			}
			before := slices.DeleteFunc(instances, func(p Process) bool { return !p.From.Before(boot.From) })
			if marks := h.resumable(before); !slices.Contains(marks, mark) || (runs && !slices.Contains(marks, started.Inputs.Mark)) {
				report("%s booted %s with the mark %d (running: %+v), and had last run or been granted %v", boot.Node, component, mark, started.Inputs, marks)
			}
		}
	}
}

// resumable returns the marks that a node may have on disk after running these instances. They are the mark of the last
// instance and any mark that may have been granted since. Earlier instances count too, unless a later one was ready for
// long enough to pass its probation.
func (h *History) resumable(instances []Process) (marks []int) {
	const proof = 5 * time.Second
	for _, p := range slices.Backward(instances) {
		marks = append(marks, p.Inputs.Mark)
		for _, r := range h.outdatedBy(p) {
			marks = append(marks, r.Marks[p.Component])
		}
		if life := (Span{p.Ready, p.To}); !p.Ready.IsZero() && life.length() > proof && !h.disturbed(Span{life.From, life.From.Add(proof)}, p.Node) {
			break
		}
	}
	slices.Sort(marks)
	return slices.Compact(marks)
}

// disturbed reports whether a fault affected one of the nodes during s. If no node is named, any fault counts.
func (h *History) disturbed(s Span, nodes ...string) bool {
	return slices.ContainsFunc(h.Faults, func(f Fault) bool {
		return f.overlaps(s) && (len(nodes) == 0 || f.Node == "" || f.Kind == Partition || slices.Contains(nodes, f.Node))
	})
}

// stoppedBySkeg returns the processes that skeg stopped.
func (h *History) stoppedBySkeg() []Process {
	return slices.DeleteFunc(slices.Clone(h.Processes), func(p Process) bool { return p.Stopped.IsZero() })
}

func smallestRestart(h *History, report report) {
	unexplained := map[string]int{}
	for _, p := range h.stoppedBySkeg() {
		next, replaced := h.successor(p)
		outdated := slices.ContainsFunc(h.outdatedBy(p), func(r Revision) bool { return r.Time.Before(p.To) })
		if replaced && next.Inputs == p.Inputs && !outdated && len(h.Revisions) > 0 {
			instance := p.Node + "/" + string(p.Component)
			if unexplained[instance]++; unexplained[instance] > h.reloads(p) {
				report("%s was restarted, and none of its inputs had changed", p)
			}
		}
	}
	for _, calm := range h.Calms {
		if r, ok := find(h.Revisions, func(r Revision) bool { return calm.contains(r.Time) }); ok {
			report("revision %d was written when nothing had changed", r.Number)
		}
		if act, ok := find(h.Acts, func(a Act) bool { return calm.contains(a.Time) }); ok {
			report("%s, when nothing had changed", act)
		}
	}
}

// recoveryLag is how long the leader may still consider an instance broken, or a node down, after it has recovered.
const recoveryLag = 15 * time.Second

func oneAtATime(h *History, report report) {
	taken := slices.DeleteFunc(h.stoppedBySkeg(), func(p Process) bool { return p.Ready.IsZero() })
	for n, a := range taken {
		for _, b := range taken[:n] {
			both := h.outage(a).within(h.outage(b))
			if a.Component != b.Component || a.Node == b.Node || both.length() <= 0 {
				continue
			}
			// While a node is down, skeg may restart an instance that is already broken, or a leader-elected component.
			lately := Span{slices.MinFunc([]time.Time{a.Stopped, b.Stopped}, time.Time.Compare).Add(-recoveryLag), both.To}
			if (!h.disturbed(lately) && !h.lostLock(lately)) || (!leaderElected(a.Component) && a.steady() && b.steady()) {
				report("skeg had both %s and %s down from %s", a, b, both)
			}
		}
		// A fault that began before the change was already there when the leader checked the cluster for its grant.
		if outdated := h.outdatedBy(a); a.Component == config.ComponentEtcd && len(outdated) > 0 {
			if f, ok := find(h.Faults, func(f Fault) bool {
				return f.Node != a.Node && f.silencesEtcd() && f.contains(outdated[0].Time) && f.contains(a.Stopped)
			}); ok {
				report("skeg stopped %s, which quorum needed during %s", a, f)
			}
		}
	}
}

func (f Fault) silencesEtcd() bool {
	return f.Kind == PowerOff || (f.Kind == FreezeComponent && f.Target == string(config.ComponentEtcd))
}

// steady reports whether a process had been working for a while when it was stopped.
func (p Process) steady() bool {
	// A probe in the last second may have failed because of the stop itself.
	lately := Span{p.Stopped.Add(-recoveryLag), p.Stopped.Add(-time.Second)}
	return p.Ready.Before(lately.From) && !slices.ContainsFunc(p.Lapses, lately.overlaps)
}

// lostLock reports whether a daemon lost a lock during s. On a slow machine that can happen without any fault.
func (h *History) lostLock(s Span) bool {
	return slices.ContainsFunc(h.Terms, func(t Term) bool { return s.contains(t.To) })
}

// outage returns the span during which a stopped process certainly had no working successor.
func (h *History) outage(p Process) Span {
	down := Span{p.Stopped, p.To}
	if next, ok := h.successor(p); ok && !next.Starting.IsZero() && !h.disturbed(Span{next.From, next.Starting}) {
		down.To = next.Starting
	}
	return down
}
