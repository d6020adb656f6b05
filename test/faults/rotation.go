package faults

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Stage is how far a rotation has come. It is empty before the rotation begins.
type Stage string

// The stages, in order. An abort adds SignBack.
const (
	Trust    Stage = "Trust"
	Sign     Stage = "Sign"
	SignBack Stage = "Sign, aborted"
	Retire   Stage = "Retire"
	Done     Stage = "Done"
)

var stages = []Stage{Trust, Sign, SignBack, Retire, Done}

func (s Stage) after(other Stage) bool { return slices.Index(stages, s) > slices.Index(stages, other) }

func stageOf(r *resources.Rotation) Stage {
	switch {
	case r == nil:
		return ""
	case r.Aborted && Stage(r.Phase) == Sign:
		return SignBack
	default:
		return Stage(r.Phase)
	}
}

// rotationMessage marks the revisions with which the suite begins and aborts a rotation.
const rotationMessage = "a rotation"

// atWork stands for the leader's work on the stored data, which follows a stage's last restart.
const atWork = -1

// Rotation is a planned rotation. It holds before it retires the old keys, and then proceeds or aborts.
type Rotation struct {
	Scope  pki.Scope
	Abort  bool
	Events []Event
}

// Event is a fault or a change. It happens its own At after Restarts of the stage's restarts are done.
type Event struct {
	Stage    Stage
	Restarts int
	Fault    *Injection
	Change   *Change
}

// Family groups the kinds of fault.
type Family string

// The families that a rotation meets in each stage.
const (
	Kills      Family = "kills"
	Freezes    Family = "freezes"
	Partitions Family = "partitions"
)

var families = map[Family][]Kind{
	Kills:      {KillDaemon, KillComponent, PowerOff},
	Freezes:    {FreezeDaemon, FreezeComponent},
	Partitions: {Partition},
}

// RotationFromSeed returns a scenario that rotates all keys. Each stage gets a fault of each family and a change, at random
// restarts. The leader is killed whenever it begins to work on the stored data. Every fourth seed has a blackout, and every fifth aborts.
func RotationFromSeed(seed uint64) Scenario {
	d := dice{rand.New(rand.NewPCG(seed, 1))}
	plan, route := &Rotation{Scope: pki.ScopeAll, Abort: seed%5 == 0}, []Stage{Trust, Sign, Retire}
	if plan.Abort {
		route = slices.Insert(route, 2, SignBack)
	}
	for n, stage := range route {
		// Leave two restarts, so that the stage has not ended when the fault begins.
		during := func() int { return d.IntN(len(reloaded[stage])*nodeCount - 1) }
		for _, family := range []Family{Kills, Freezes, Partitions} {
			plan.Events = append(plan.Events, Event{Stage: stage, Restarts: during(), Fault: new(d.fault(pick(d, families[family]...), d.upTo(time.Second)))})
		}
		plan.Events = append(plan.Events, Event{Stage: stage, Restarts: during(), Change: new(d.change(firstToken+1+n, d.upTo(time.Second)))})
		if stage != Trust {
			kill := &Injection{At: d.upTo(time.Second / 2), For: time.Second, Kind: KillDaemon, Node: d.node(), Lock: leaderLock}
			plan.Events = append(plan.Events, Event{Stage: stage, Restarts: atWork, Fault: kill})
		}
		if seed%4 == 0 && int(seed/4)%len(route) == n {
			plan.Events = append(plan.Events, Event{Stage: stage, Restarts: during(), Fault: &Injection{Kind: Blackout, Node: d.node()}})
		}
	}
	return Scenario{Version: newVersion, IPv6: seed%2 == 0, Rotation: plan}
}

// progress is what the rollouts have shown of a rotation.
type progress struct {
	stage    Stage
	restarts int
	working  bool
	holding  bool
}

func (h *History) progress() (p progress) {
	for _, r := range h.lastRollouts() {
		if stage := stageOf(r.Rotation); stage.after(p.stage) {
			p = progress{stage: stage}
		}
		for _, step := range r.Steps {
			if step.State == resources.StepDone {
				p.restarts++
			}
		}
		p.working, p.holding = r.ReasonCode == resources.ReasonKeyWork, r.ReasonCode == resources.ReasonKeysHeld
	}
	return p
}

// reached reports whether an event is due. One whose moment has been missed is due too.
func (p progress) reached(e Event) bool {
	if p.stage != e.Stage {
		return p.stage.after(e.Stage)
	}
	return p.holding || p.working || (e.Restarts != atWork && p.restarts >= e.Restarts)
}

// awaitRotation waits for as long as the rotation advances.
func (r *run) awaitRotation(reached func(progress) bool) (now progress) {
	for before, advanced := now, true; advanced; before = now {
		advanced = within(r.waitTimeout, func() bool {
			r.record(func(h *History) { now = h.progress() })
			return reached(now) || now != before
		})
		if reached(now) {
			break
		}
	}
	return now
}

// rotate does what the manual tells an operator to do, while the plan's events happen and a client writes and reads Secrets.
func (r *run) rotate(plan Rotation) {
	r.plantSecrets()
	r.ctl("rotate", string(plan.Scope), "--hold", "--no-wait", "--message", rotationMessage)
	r.connect()
	stop := r.useSecrets()
	r.happen(plan.Events, Trust, Sign)
	held := r.awaitRotation(func(p progress) bool { return p.holding || p.stage.after(Sign) })
	stop()
	r.fetchKubeconfig()
	defer r.useSecrets()()

	switch {
	case !held.holding: // a step has failed, and skeg has turned back by itself
	case plan.Abort:
		r.ctl("rollout", "abort", "--no-wait", "--message", rotationMessage)
	default:
		// A change that lands late may begin the hold anew, so proceed until the stage has ended.
		within(r.waitTimeout, func() (ended bool) {
			ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
			defer cancel()
			_, _ = r.api.Cluster().Steer(ctx, &skegv1.SteerRequest{Action: skegv1.SteerAction_STEER_ACTION_PROCEED})
			return within(callTimeout, func() bool {
				r.record(func(h *History) { ended = h.progress().stage.after(Sign) })
				return ended
			})
		})
	}
	r.happen(plan.Events, SignBack, Retire)
	r.awaitRotation(func(p progress) bool { return p.stage == Done })
}

// happen returns once the events of some stages are over.
func (r *run) happen(events []Event, during ...Stage) {
	var all sync.WaitGroup
	for _, e := range events {
		if !slices.Contains(during, e.Stage) {
			continue
		}
		all.Go(func() {
			r.awaitRotation(func(p progress) bool { return p.reached(e) })
			switch {
			case e.Change != nil:
				time.Sleep(e.Change.At)
				r.change(*e.Change)
			case e.Fault.Kind == Blackout:
				r.blackout(r.nodes[e.Fault.Node-1])
			default:
				time.Sleep(e.Fault.At)
				r.inject(*e.Fault)
			}
		})
	}
	all.Wait()
}
