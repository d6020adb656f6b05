package faults

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

func at(second int) time.Time { return time.Unix(1_800_000_000+int64(second), 0) }

func span(from, to int) Span { return Span{at(from), at(to)} }

// Indexes into the Processes of validHistory.
const (
	oldEtcd1 = iota
	newEtcd1
	oldEtcd2
	newEtcd2
	balancer
	apiServer
	bootedEtcd
	bootedBalancer
	bootedAPIServer
)

// validHistory breaks no invariant. In it, a write restarts etcd on two nodes in turn, and n1 later boots alone.
func validHistory() *History {
	const etcd = config.ComponentEtcd
	first := Settings{Token: 100, Objects: objects(100, "red")}
	write := Settings{Token: 101, Marks: map[config.ComponentName]int{etcd: 101}, Objects: objects(101)}
	process := func(node string, component config.ComponentName, mark, from, to int) Process {
		return Process{Span: span(from, to), Node: node, Component: component, Inputs: Inputs{Mark: mark}, Ended: to < 400, Starting: at(from + 1), Ready: at(from + 2)}
	}
	h := &History{
		Timed:  true,
		Faults: []Fault{{Span: span(300, 310), Kind: Blackout}},
		Operations: []Operation{
			{Span: span(100, 101), Write: write, Expected: 1, Outcome: Acknowledged, Revision: 2},
			{Span: span(102, 103), Outcome: Acknowledged, Revision: 2},
			{Span: span(104, 105), Write: Settings{Token: 102}, Expected: 1, Outcome: Stale},
			{Span: span(104, 105), Write: Settings{Token: 103}, Outcome: Unknown},
		},
		Revisions: []Revision{{Settings: first, Number: 1, Time: at(0)}, {Settings: first.with(write), Number: 2, Time: at(100)}},
		Processes: []Process{
			process("n1", etcd, 0, 0, 111), process("n1", etcd, 101, 112, 300), process("n2", etcd, 0, 0, 121), process("n2", etcd, 101, 122, 400),
			process("n1", config.ComponentBalancer, 0, 0, 300), process("n1", config.ComponentAPIServer, 0, 0, 300),
			process("n1", etcd, 101, 305, 400), process("n1", config.ComponentBalancer, 0, 305, 400), process("n1", config.ComponentAPIServer, 0, 305, 400),
			process("n1", config.ComponentControllerManager, 0, 0, 300), process("n1", config.ComponentScheduler, 0, 0, 300),
		},
		Terms:     []Term{{span(0, 150), "n1", manifestsLock}, {span(151, 400), "n2", manifestsLock}},
		Acts:      []Act{{at(102), "n1", manifestsLock, "delete", "red"}},
		Holdings:  []Holding{{span(0, 33), "n1"}, {span(34, 300), "n2"}},
		Failovers: []Failover{{Fault{Span: span(30, 40), Kind: PowerOff, Node: "n1"}, true}},
		Calms:     []Calm{{Span: span(10, 20), Probes: 9}},
		Boots:     []Boot{{Span: span(301, 310), Node: "n1", Pods: map[config.ComponentName]int{}}},
		Rollouts:  []resources.RolloutSpec{{Revision: 2, Phase: resources.PhaseComplete}},
		Objects:   objects(101),
		Before:    map[string]string{"file": "mine"}, After: map[string]string{"file": "mine"},
		Secrets: map[string]string{"a secret": "hunter2"}, Texts: map[string]string{"a log": "all is well"},
	}
	h.Processes[oldEtcd1].Stopped, h.Processes[oldEtcd2].Stopped = at(110), at(120)
	for _, component := range components {
		h.Boots[0].Pods[component] = write.Marks[component]
	}
	return h
}

// keysOf gives n1, n2 and so on a hash each.
func keysOf(hashes ...string) map[string]map[pki.File]string {
	keys := map[string]map[pki.File]string{}
	for n, hash := range hashes {
		keys["n"+strconv.Itoa(n+1)] = map[pki.File]string{pki.ServiceAccountKey: hash}
	}
	return keys
}

func (h *History) rotate(to Stage, aborted bool) {
	h.FirstKeys = keysOf("old", "old")
	h.Rollouts[0].Rotation = &resources.Rotation{Scope: string(pki.ScopeAll), Phase: string(to), Aborted: aborted}
}

func TestARotationMayRestartAnInstanceOnceInEachStageThatNeedsIt(t *testing.T) {
	h := &History{Revisions: []Revision{{Number: 1}}}
	for n, stage := range []Stage{Trust, Sign, Sign, Retire, Done} {
		h.Rollouts = append(h.Rollouts, resources.RolloutSpec{Revision: int64(n), Rotation: &resources.Rotation{Phase: string(stage)}})
	}
	for n := range 4 {
		h.Processes = append(h.Processes, Process{Span: span(10*n, 10*n+9), Node: "n1", Component: config.ComponentEtcd, Stopped: at(10*n + 8)})
		assert.Len(t, Check(h)["smallest-restart"], max(0, n-2), "after %d restarts", n)
	}
}

func (h *History) revise(token int) {
	h.Revisions = append(h.Revisions, Revision{Settings: h.head().with(Settings{Token: token}), Number: h.head().Number + 1, Time: at(200)})
	h.Rollouts = append(h.Rollouts, resources.RolloutSpec{Revision: h.head().Number, Phase: resources.PhaseComplete})
}

func (h *History) rollBack(to Settings) {
	h.revise(to.Token)
	h.Revisions[len(h.Revisions)-1].Settings, h.Revisions[len(h.Revisions)-1].BySkeg = to, true
}

func TestEachCheckerFindsItsViolations(t *testing.T) {
	cases := []struct {
		invariant, evidence string
		spoil               func(*History)
	}{
		{"acknowledged-is-durable", "but it is in revision 0", func(h *History) { h.Operations[3].Outcome, h.Operations[3].Revision = Acknowledged, 3 }},
		{"acknowledged-is-durable", "refused or never sent", func(h *History) { h.revise(102) }},
		{"acknowledged-is-durable", "and revision 3 too", func(h *History) { h.revise(101) }},
		{"acknowledged-is-durable", "on top of the one before", func(h *History) { h.Operations[0].Write.Version = newVersion }},
		{"acknowledged-is-durable", "no linearization", func(h *History) { h.Operations[1].Revision = 1 }},
		{"acknowledged-is-durable", "no linearization", func(h *History) { h.Operations[0].Expected = 7 }},
		{"acknowledged-is-durable", "no linearization", func(h *History) { h.Operations[2].Expected = 2 }},
		{"daemon-is-not-data-path", "ended while", func(h *History) { h.Processes[apiServer].To = at(15) }},
		{"daemon-is-not-data-path", "1 of 9", func(h *History) { h.Calms[0].Failures = []string{"refused"} }},
		{"boots-alone", "did not start kube-apiserver", func(h *History) { h.Processes[bootedAPIServer].From = at(320) }},
		{"boots-alone", "did not start kube-scheduler", func(h *History) { delete(h.Boots[0].Pods, config.ComponentScheduler) }},
		{"boots-alone", "with the mark 0", func(h *History) { h.Boots[0].Pods[config.ComponentEtcd] = 0 }},
		{"one-writer", "both had", func(h *History) { h.Terms[0].To = at(170) }},
		{"one-writer", "without the manifests lock", func(h *History) { h.Acts[0].Time = at(170) }},
		{"one-writer", "red ends as", func(h *History) { h.Objects["red"] = "100" }},
		{"one-at-a-time", "had both", func(h *History) { h.Processes[oldEtcd2].Stopped = at(112) }},
		{"one-at-a-time", "quorum needed", func(h *History) { h.Faults = append(h.Faults, Fault{Span: span(90, 115), Kind: PowerOff, Node: "n3"}) }},
		{"smallest-restart", "none of its inputs", func(h *History) { h.Processes[balancer].Stopped = at(299) }},
		{"smallest-restart", "n1: patch red", func(h *History) { h.Acts = append(h.Acts, Act{at(15), "n1", manifestsLock, "patch", "red"}) }},
		{"smallest-restart", "revision 2 was written", func(h *History) { h.Revisions[1].Time = at(15) }},
		{"ends-somewhere", "did not converge", func(h *History) { h.Problems = []string{"it is Rolling"} }},
		{"ends-somewhere", "calls itself healthy", func(h *History) { h.Rollouts[0].Phase = resources.PhaseRolling }},
		{"ends-somewhere", "left running", func(h *History) { h.Processes[newEtcd2].Inputs.Mark = 7 }},
		{"ends-somewhere", "does not say what to do", func(h *History) {
			h.Rollouts = append(h.Rollouts, resources.RolloutSpec{Revision: 1, Phase: resources.PhaseFailed, Reason: "it failed"})
		}},
		{"deletes-only-its-own", `ends as ""`, func(h *History) { h.After["file"] = "" }},
		{"deletes-only-its-own", "did not make", func(h *History) { h.Acts[0].Object = foreignObject }},
		{"deletes-only-its-own", "every revision since 1", func(h *History) { h.Acts[0].Time = at(50) }},
		{"success-is-true", "has harmful flags", func(h *History) {
			h.Revisions[0].Bad = map[config.ComponentName]Harm{config.ComponentEtcd: Idles}
			h.Revisions[1].Bad, h.Acts = h.Revisions[0].Bad, nil
			h.rollBack(Settings{Token: 100, Marks: h.head().Marks, Objects: h.Objects})
		}},
		{"success-is-true", "it takes no Deployment", func(h *History) { h.Idle = []string{"it takes no Deployment"} }},
		{"undo-loses-nothing", "for revision 2, which was rolled back", func(h *History) {
			h.rollBack(Settings{Token: 100, Marks: h.head().Marks, Objects: h.Objects})
		}},
		{"keys-outlive-their-data", `ends as "new"`, func(h *History) { h.LastKeys = keysOf("new") }},
		{"keys-outlive-their-data", "cannot be read: s", func(h *History) { h.Unreadable = []string{"s"} }},
		{"keys-outlive-their-data", "n2 still has", func(h *History) { h.rotate(Done, false); h.LastKeys = keysOf("new", "old") }},
		{"keys-outlive-their-data", "another node's", func(h *History) { h.rotate(Done, false); h.LastKeys = keysOf("new", "other") }},
		{"keys-outlive-their-data", `was "old"`, func(h *History) { h.rotate(Done, true); h.LastKeys = keysOf("new", "new") }},
		{"ends-somewhere", "stays in Sign", func(h *History) { h.rotate(Sign, false) }},
		{"address-on-one-node", "n1 and n2 both had", func(h *History) { h.Holdings[0].To = at(35) }},
		{"address-comes-back", "only 6s after", func(h *History) { h.Holdings[1].From = at(36) }},
		{"address-comes-back", "no other node took", func(h *History) { h.Holdings[1].Node = "n1" }},
		{"address-comes-back", "did not answer", func(h *History) { h.Failovers[0].Answered = false }},
		{"secrets-stay-in", "a secret is in a log", func(h *History) { h.Texts["a log"] = "key=hunter2" }},
		{"secrets-stay-in", "a secret is in a log", func(h *History) { h.Texts["a log"] = "key: aHVudGVyMg==" }},
	}
	untested := maps.Clone(invariants)
	for _, c := range cases {
		h := validHistory()
		c.spoil(h)
		broken := Check(h)
		assert.Equal(t, []string{c.invariant}, slices.Collect(maps.Keys(broken)), "%s: %v", c.evidence, broken)
		assert.Contains(t, strings.Join(broken[c.invariant], "\n"), c.evidence)
		delete(untested, c.invariant)
	}
	assert.Empty(t, untested)
}

func TestWhatAFaultExplainsIsNoViolation(t *testing.T) {
	for name, change := range map[string]func(*History){
		"nothing":                      func(*History) {},
		"an unknown write lands later": func(h *History) { h.revise(103) },
		"a rollback comes between": func(h *History) {
			h.revise(101)
			h.Revisions[2].BySkeg = true
			h.Operations = append(h.Operations, Operation{Span: span(201, 202), Outcome: Acknowledged, Revision: 3})
		},
		"a failover is slow in a run that is not timed": func(h *History) { h.Timed, h.Holdings[1].From = false, at(39) },
		"the machine stalls during a failover": func(h *History) {
			h.Holdings[1].From, h.Stalls = at(36), []Span{span(33, 35)}
		},
		"a frozen holder notices late": func(h *History) {
			h.Faults = append(h.Faults, Fault{Span: span(140, 168), Kind: FreezeDaemon, Node: "n1"})
			h.Terms[0].To, h.Acts[0].Time = at(170), at(171)
		},
		"a member dies after the change was made": func(h *History) {
			h.Faults = append(h.Faults, Fault{Span: span(109, 115), Kind: PowerOff, Node: "n3"})
		},
		"a member that was broken anyway is restarted while a node is down": func(h *History) {
			h.Faults = append(h.Faults, Fault{Span: span(100, 110), Kind: KillDaemon, Node: "n1"})
			h.Processes[oldEtcd2].Stopped, h.Processes[oldEtcd2].Lapses = at(112), []Span{span(105, 106)}
		},
	} {
		h := validHistory()
		change(h)
		assert.Empty(t, Check(h), name)
	}
}

func TestASeedAlwaysGivesTheSameScenario(t *testing.T) {
	for seed := range uint64(20) {
		s := FromSeed(seed, 10)
		assert.Equal(t, s, FromSeed(seed, 10))
		assert.Len(t, slices.Concat(s.Calm, s.Faults), 9, "with the blackout, that makes ten")
	}
}
