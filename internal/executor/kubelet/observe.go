package kubelet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/cri"
	"github.com/skeg-project/skeg/internal/staticpod"
)

// instance is a container that runs or has run.
type instance struct {
	id      string
	attempt int
	grace   time.Duration
	pod     cri.Pod
	cri.Details
}

func (i *instance) hash() string { return i.pod.Annotations[staticpod.HashAnnotation] }

// crashed is false for a container that went down with its sandbox, as in a reboot.
func (i *instance) crashed() bool { return i != nil && !i.Running && i.pod.Ready }

func (i *instance) howItEnded() string {
	how := fmt.Sprintf("the container ended with exit status %d", i.ExitCode)
	if i.Reason != "" && i.Reason != "Error" && i.Reason != "Completed" {
		how += " (" + i.Reason + ")"
	}
	if i.Message != "" {
		how += ": " + i.Message
	}
	return how
}

// sight is what the runtime has of one component.
type sight struct {
	pods      []cri.Pod
	instances []*instance // oldest first
}

// running returns the oldest instance that runs: until that one has gone, it may be the one that answers.
func (s sight) running() *instance {
	return s.find(func(i *instance) bool { return i.Running })
}

func (s sight) find(wanted func(*instance) bool) *instance {
	if at := slices.IndexFunc(s.instances, wanted); at >= 0 {
		return s.instances[at]
	}
	return nil
}

// latest returns a pod's last instance. It goes by attempt, since a reboot can set the clock back.
func (s sight) latest(uid string) (last *instance) {
	for _, i := range s.instances {
		if i.pod.UID == uid && (last == nil || i.attempt >= last.attempt) {
			last = i
		}
	}
	return last
}

// look asks the runtime. An idle component costs two small lists: a container is inspected only when its state changes.
func (c *component) look(ctx context.Context) (sight, error) {
	name := c.name + "-" + c.Node
	containers, err := c.Runtime.Containers(ctx, map[string]string{cri.PodNameLabel: name})
	if err != nil {
		return sight{}, err
	}
	var now sight
	if now.pods, err = c.Runtime.Pods(ctx, map[string]string{cri.PodNameLabel: name, ownerLabel: c.owner()}); err != nil {
		return sight{}, err
	}
	for _, container := range containers {
		pod := slices.IndexFunc(now.pods, func(pod cri.Pod) bool { return pod.ID == container.PodID })
		if pod < 0 || (!container.Running && !container.Exited) {
			continue
		}
		next := &instance{id: container.ID, attempt: container.Attempt, grace: container.Grace, pod: now.pods[pod]}
		before := c.seen.find(func(i *instance) bool { return i.id == container.ID })
		if before != nil && before.Running == container.Running {
			next.Details = before.Details
		} else if next.Details, err = c.Runtime.Inspect(ctx, container.ID); errors.Is(err, cri.ErrNotFound) {
			continue
		} else if err != nil {
			return sight{}, err
		}
		now.instances = append(now.instances, next)
	}
	for _, next := range now.instances {
		if c.seen.find(func(i *instance) bool { return i.id == next.id }) == nil {
			c.journal.begin(next.LogPath)
		}
	}
	return now, nil
}

// tally counts a component's restarts from the kubelet's attempt numbers, so that it misses none while it is not looking.
type tally struct {
	Restarts int `json:"restarts"`
	// UID, Sandbox and Attempt name the last instance that was counted.
	UID     string `json:"uid,omitempty"`
	Sandbox string `json:"sandbox,omitempty"`
	Attempt int    `json:"attempt,omitempty"`
	// Crashed is set once that instance's crash has been counted.
	Crashed bool `json:"crashed,omitempty"`
}

// after brings the tally up to a pod's last instance, and returns how many crashes that took.
func (t tally) after(s sight, last *instance) (_ tally, crashes int) {
	if t.Sandbox != last.pod.ID {
		// The step from one sandbox to the next is no crash.
		first := 0
		if t.UID == last.pod.UID || last.pod.Attempt > 0 {
			first = s.find(func(i *instance) bool { return i.pod.ID == last.pod.ID }).attempt
		}
		t = tally{Restarts: t.Restarts, UID: last.pod.UID, Sandbox: last.pod.ID, Attempt: first}
	}
	if restarts := last.attempt - t.Attempt; restarts > 0 {
		if crashes = restarts; t.Crashed {
			crashes--
		}
		t.Restarts, t.Attempt, t.Crashed = t.Restarts+restarts, last.attempt, false
	}
	if last.crashed() && !t.Crashed {
		crashes, t.Crashed = crashes+1, true
	}
	return t, crashes
}
