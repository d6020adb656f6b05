// Package diagnosis turns what a node has observed into problems, traces each problem to its root cause, and suggests commands
// to run. It touches nothing.
package diagnosis

import (
	"cmp"
	"slices"

	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/pkg/config"
)

// The subjects that are not components or add-ons.
const (
	subjectDaemon       = "skegd"
	subjectAlarm        = "etcd alarm"
	subjectMembers      = "etcd members"
	subjectCertificates = "certificates"
	subjectFetch        = "binaries and images"
	subjectRollout      = "rollout"
	subjectPods         = "pods"
	subjectEndpoint     = "endpoint"
)

// Key names a problem. Node is empty for the cluster as a whole.
type Key struct{ Node, Subject string }

// Problem is something that is unhealthy, or has not converged.
type Problem struct {
	Key
	Message string
	// Detail adds what else is known, such as the log line that explains the problem.
	Detail string
	// Crashing marks a component that keeps exiting.
	Crashing bool
	// Cause is the root cause of this problem. A root cause names itself.
	Cause Key
	// Next has the commands to run about the root cause, the most useful first.
	Next []Remedy
}

// Diagnose returns each root cause, followed by its consequences. It returns nothing if the cluster is healthy and has converged.
func Diagnose(facts Facts) []Problem {
	d := &diagnosis{Facts: facts, findings: map[Key]*finding{}}
	d.examineSelf()
	d.examineEtcd()
	if d.State != nil {
		d.examineMembership()
		d.examineNodes()
		d.examineAnswers()
		d.examineVIP()
		if !d.examineStorage() {
			d.examineRollout()
		}
		d.examineAddons()
		d.examinePods()
	}
	return d.conclude()
}

type diagnosis struct {
	Facts
	findings map[Key]*finding
	// serversDown holds the API servers if none of them works.
	serversDown []Key
}

// finding is a problem whose cause is still open.
type finding struct {
	Problem
	// dependencies are the possible causes, the likeliest first. Those that have no finding are ignored.
	dependencies []Key
	// suspect marks a finding that is reported only if it is the root cause of another.
	suspect bool
}

// add keeps the first finding about a subject.
func (d *diagnosis) add(f finding) {
	if !d.has(f.Key) {
		d.findings[f.Key] = &f
	}
}

func (d *diagnosis) has(key Key) bool { return d.findings[key] != nil }

// rootCause follows a finding's dependencies until it reaches a finding whose own dependencies are all healthy.
func (d *diagnosis) rootCause(f *finding) *finding {
	for path := []*finding{f}; ; path = append(path, f) {
		n := slices.IndexFunc(f.dependencies, d.has)
		if n < 0 {
			return f
		}
		f = d.findings[f.dependencies[n]]
		// Every finding that leads into a cycle must get the same cause.
		if start := slices.Index(path, f); start >= 0 {
			return slices.MinFunc(path[start:], func(a, b *finding) int { return compare(a.Key, b.Key) })
		}
	}
}

func (d *diagnosis) conclude() []Problem {
	var problems []Problem
	for _, f := range d.findings {
		if f.suspect {
			continue
		}
		cause, problem := d.rootCause(f), f.Problem
		problem.Cause, problem.Next = cause.Key, cause.Next
		problems = append(problems, problem)
		if cause.suspect && !slices.ContainsFunc(problems, func(p Problem) bool { return p.Key == cause.Key }) {
			cause.Cause = cause.Key
			problems = append(problems, cause.Problem)
		}
	}
	slices.SortFunc(problems, func(a, b Problem) int {
		return cmp.Or(compare(a.Cause, b.Cause), cmp.Compare(a.depth(), b.depth()), compare(a.Key, b.Key))
	})
	return problems
}

func (p Problem) depth() int {
	if p.Key == p.Cause {
		return 0
	}
	return 1
}

// compare sorts dependencies before the things that depend on them.
func compare(a, b Key) int {
	return cmp.Or(cmp.Compare(a.layer(), b.layer()), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Subject, b.Subject))
}

func (k Key) layer() int {
	if k == quorum {
		return 0
	}
	if n := slices.Index(component.All, config.ComponentName(k.Subject)); n >= 0 {
		return 2 + n
	}
	if slices.Contains([]string{subjectDaemon, subjectAlarm, subjectMembers, subjectCertificates, subjectFetch}, k.Subject) {
		return 1
	}
	if k.Subject == subjectRollout {
		return 2 + len(component.All)
	}
	return 3 + len(component.All)
}
