// Package faults runs three nodes through changes and faults, records what happens, and checks each of skeg's
// invariants against that record. docs/internals/faults.md says how to run it.
//
// It drives the built binaries and pkg/client. The nodes, their network and their disks exist only in namespaces that
// end with the run; outside them it writes only below bin/faults.
package faults

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// History is all that the checkers know of a run. Nodes and observers share one clock.
type History struct {
	// Timed is the scenario's.
	Timed      bool
	Faults     []Fault
	Operations []Operation
	// Revisions are the cluster's revisions at the end of the run, oldest first.
	Revisions []Revision
	Processes []Process
	Terms     []Term
	Acts      []Act
	Calms     []Calm
	Boots     []Boot
	Holdings  []Holding
	Failovers []Failover
	// Stalls are the spans in which the suite's own sampling of the floating address was late.
	Stalls []Span
	// Rollouts has every state of a rollout that a watch has shown, in order.
	Rollouts []resources.RolloutSpec
	// Problems are what kept the cluster from converging once all faults had healed.
	Problems []string
	// Objects are the values of the workload's ConfigMaps at the end, by name.
	Objects map[string]string
	// Before and After identify the objects, files and etcd members that skeg has no right to delete.
	Before, After map[string]string
	// Idle lists what a user could not do with the cluster after it had converged.
	Idle []string
	// FirstKeys and LastKeys have a hash of each node's root keys, from the start and the end of the run.
	FirstKeys, LastKeys map[string]map[pki.File]string
	// Stored names the Secrets whose creation was acknowledged. Reads counts the answers about them, and Unreadable describes the
	// wrong ones.
	Stored, Unreadable []string
	Reads              int
	// No value in Secrets may appear in any of the Texts. Secrets is keyed by description, and Texts by where the text
	// was seen.
	Secrets, Texts map[string]string
}

// Span is a stretch of time.
type Span struct{ From, To time.Time }

func (s Span) overlaps(o Span) bool { return s.From.Before(o.To) && o.From.Before(s.To) }

func (s Span) contains(t time.Time) bool { return !t.Before(s.From) && !t.After(s.To) }

// within returns the part of s that overlaps o. If they do not overlap, the result's length is not positive.
func (s Span) within(o Span) Span {
	return Span{slices.MaxFunc([]time.Time{s.From, o.From}, time.Time.Compare), slices.MinFunc([]time.Time{s.To, o.To}, time.Time.Compare)}
}

func (s Span) length() time.Duration { return s.To.Sub(s.From) }

func (s Span) String() string { return clock(s.From) + " to " + clock(s.To) }

func clock(t time.Time) string { return t.Local().Format("15:04:05.000") }

// Fault is an injected fault. Its span runs from when it took effect until it was healed.
type Fault struct {
	Span
	Kind Kind
	// Node is empty for a blackout.
	Node string
	// Target is the component, file or peer, for the kinds that have one.
	Target string
}

func (f Fault) String() string { return fmt.Sprintf("%s %s %s, %s", f.Kind, f.Node, f.Target, f.Span) }

// Outcome is what a client was told.
type Outcome string

// The outcomes.
const (
	Acknowledged Outcome = "acknowledged"
	// Stale is a refusal because the expected revision was not the newest.
	Stale   Outcome = "stale"
	Refused Outcome = "refused"
	Unknown Outcome = "outcome unknown"
)

// Operation is one call: a write, a repetition of one, or a read of the newest revision's number.
type Operation struct {
	Span
	// Write is what the patch sets. Its Token, which is also the request's ID, is zero for a read.
	Write    Settings
	Expected int64
	Outcome  Outcome
	Revision int64
	Error    string
}

func (o Operation) String() string {
	return fmt.Sprintf("write %d expecting %d, %s: %s %d %s", o.Write.Token, o.Expected, o.Span, o.Outcome, o.Revision, o.Error)
}

// Harm is what a flag does to a component.
type Harm string

// The harms.
const (
	Crashes Harm = "crashes"
	// Idles means that the component passes its readiness check but does not work.
	Idles Harm = "idles"
)

// Settings are the parts of the Cluster document that the workload changes.
type Settings struct {
	// Token names the write that made the revision.
	Token   int
	Version string
	// Marks are environment values of the components. A mark shows which write a process was started for.
	Marks map[config.ComponentName]int
	// Bad has the components with a harmful flag.
	Bad map[config.ComponentName]Harm
	// Objects are the values of the add-ons' ConfigMaps, by name.
	Objects map[string]string
}

// with returns the settings after a write.
func (s Settings) with(write Settings) Settings {
	next := Settings{write.Token, cmp.Or(write.Version, s.Version), merged(s.Marks, write.Marks), merged(s.Bad, write.Bad), s.Objects}
	if write.Objects != nil {
		next.Objects = write.Objects
	}
	return next
}

func merged[K comparable, V any](a, b map[K]V) map[K]V {
	all := map[K]V{}
	maps.Copy(all, a)
	maps.Copy(all, b)
	return all
}

func (s Settings) equal(o Settings) bool {
	return s.Token == o.Token && s.Version == o.Version && maps.Equal(s.Marks, o.Marks) && maps.Equal(s.Bad, o.Bad) && maps.Equal(s.Objects, o.Objects)
}

// Inputs are all that the workload changes of one component.
type Inputs struct {
	Mark      int
	Version   string
	Emulating bool
}

func (s Settings) inputs(component config.ComponentName) Inputs {
	if component == config.ComponentEtcd || component == config.ComponentBalancer {
		return Inputs{Mark: s.Marks[component]}
	}
	return Inputs{Mark: s.Marks[component], Version: s.Version}
}

// Revision is a revision of the Cluster document.
type Revision struct {
	Settings
	Number int64
	// Time is no later than the revision's commit.
	Time time.Time
	// BySkeg marks a revision whose settings skeg has copied from an earlier one: a rollback, or a phase of a rotation.
	BySkeg bool
}

// Process is one instance of a component, from when it was first seen until it was last seen.
type Process struct {
	Span
	Node      string
	Component config.ComponentName
	PID       int
	Inputs    Inputs
	// Ended is false if it outlived the run.
	Ended bool
	// Stopped is when the daemon logged that it was stopping the process, if it did.
	Stopped time.Time `json:",omitzero"`
	// Ready is when the process first passed a probe. Starting is the last time before Ready when it was certainly not
	// ready.
	Ready, Starting time.Time `json:",omitzero"`
	// Lapses are the probes that failed after Ready.
	Lapses []Span `json:",omitempty"`
}

func (p Process) String() string {
	return fmt.Sprintf("%s on %s (pid %d, %+v, %s)", p.Component, p.Node, p.PID, p.Inputs, p.Span)
}

// Term is the time for which a daemon believed that it had a lock.
type Term struct {
	Span
	Node, Lock string
}

// Act is something that only a lock's holder may do: write to Kubernetes, or advance a rollout.
type Act struct {
	Time                     time.Time
	Node, Lock, Verb, Object string
}

func (a Act) String() string {
	return fmt.Sprintf("%s: %s %s at %s", a.Node, a.Verb, a.Object, clock(a.Time))
}

// Calm is a span in which a converged cluster is exposed only to daemon faults and to a patch that changes nothing.
type Calm struct {
	Span
	// Probes counts the Kubernetes requests, and Failures describes those that failed.
	Probes   int
	Failures []string
}

// Holding is a span in which a node certainly had the floating address.
type Holding struct {
	Span
	Node string
}

// Failover is a fault of the floating address's holder in a converged cluster.
type Failover struct {
	Fault
	// Answered is whether Kubernetes answered through another node before the fault was healed.
	Answered bool
}

// Boot is a time in which one node ran alone after a blackout.
type Boot struct {
	Span
	Node string
	// Pods has the mark of each StaticPod resource that the node served.
	Pods map[config.ComponentName]int
}

// stalled returns how much of a span was covered by faults that delay work without ending it. Overlapping faults count
// twice.
func (h *History) stalled(s Span) (total time.Duration) {
	for _, f := range h.Faults {
		if f.Kind == FreezeDaemon || f.Kind == FreezeComponent || f.Kind == Partition {
			total += max(0, s.within(f.Span).length())
		}
	}
	return total
}

// instances returns the processes of a component on a node, oldest first.
func (h *History) instances(node string, component config.ComponentName) []Process {
	return slices.DeleteFunc(slices.Clone(h.Processes), func(p Process) bool { return p.Node != node || p.Component != component })
}

// successor returns the process that took the place of p.
func (h *History) successor(p Process) (Process, bool) {
	return find(h.instances(p.Node, p.Component), func(next Process) bool { return next.From.After(p.From) })
}

// outdatedBy returns the revisions that give the component different inputs from those of p. It ignores revisions before
// the first one that matches p.
func (h *History) outdatedBy(p Process) []Revision {
	wants := func(r Revision) bool { return r.inputs(p.Component) == p.Inputs }
	return slices.DeleteFunc(slices.Clone(h.Revisions[max(0, slices.IndexFunc(h.Revisions, wants)):]), wants)
}

// undone reports whether a rollback has gone back past a revision.
func (h *History) undone(r Revision) bool {
	return slices.ContainsFunc(h.Revisions, func(undo Revision) bool {
		good := int64(0)
		for _, earlier := range h.Revisions {
			if earlier.Number < undo.Number && earlier.Token == undo.Token {
				good = earlier.Number
			}
		}
		return undo.BySkeg && good < r.Number && r.Number < undo.Number
	})
}

func (h *History) head() Revision {
	if len(h.Revisions) == 0 {
		return Revision{}
	}
	return h.Revisions[len(h.Revisions)-1]
}

func find[T any](all []T, match func(T) bool) (found T, ok bool) {
	if n := slices.IndexFunc(all, match); n >= 0 {
		return all[n], true
	}
	return found, false
}
