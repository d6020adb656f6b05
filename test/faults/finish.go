package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/resources"
)

// converge waits until every node reports the cluster healthy at the newest revision. It returns the problems if that
// never happens. A fault can make a rollback fail, which then waits for an operator to resume it. converge does so, and
// gives the cluster no other help.
func (r *run) converge() (problems []string) {
	resumptions := 3
	within(r.waitTimeout, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if problems = r.diagnose(ctx); len(problems) == 0 {
			return true
		}
		rollouts, _ := client.List[resources.RolloutSpec](ctx, r.api)
		if resumptions > 0 && slices.ContainsFunc(rollouts, func(o *resources.Rollout) bool { return stopped(o.Value()) && o.Value().Revision == r.read(r.api) }) {
			resumptions--
			_, err := r.api.Cluster().Steer(ctx, &skegv1.SteerRequest{Action: skegv1.SteerAction_STEER_ACTION_RESUME})
			r.note("resumptions", fmt.Sprint(clock(time.Now()), problems, err))
		}
		return false
	})
	return problems
}

func (r *run) diagnose(ctx context.Context) (problems []string) {
	for _, n := range r.nodes {
		health, err := r.clients[n].Cluster().Health(ctx, &skegv1.HealthRequest{Wait: durationpb.New(time.Second)})
		r.note("health", fmt.Sprint(clock(time.Now()), " ", health))
		if err != nil {
			return []string{n.name + ": " + err.Error()}
		}
		for _, p := range health.GetProblems() {
			problems = append(problems, fmt.Sprintf("%s %s: %s", p.GetNode(), p.GetSubject(), p.GetMessage()))
		}
		if len(problems) == 0 && health.GetRevision() != r.read(r.api) {
			problems = []string{n.name + " is not at the newest revision"}
		}
		if len(problems) > 0 {
			break
		}
	}
	return problems
}

// finish lets the cluster converge and records its final state. It returns with r.mu held, so that the history stays
// fixed.
func (r *run) finish() {
	problems := r.converge()
	if len(problems) > 0 {
		r.waitTimeout = callTimeout
	}
	revisions, revisionsErr := r.revisions()
	// Poll, because Health does not wait for a late write to be repaired, and the rollout watch may lag behind Health.
	var identities, values map[string]string
	var surveyErr error
	within(min(r.waitTimeout, time.Minute), func() bool {
		identities, values, surveyErr = r.survey()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.history.Revisions, r.history.Objects = revisions, values
		head := r.history.head()
		return len(r.history.driftedObjects()) == 0 && slices.ContainsFunc(r.history.Rollouts, func(o resources.RolloutSpec) bool {
			return o.Revision == head.Number && o.Phase == resources.PhaseComplete
		})
	})
	for _, err := range []error{revisionsErr, surveyErr} {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	var idle []string
	keys := r.keys()
	if len(problems) == 0 {
		r.askForSecrets()
		r.readAllSecrets()
		idle = r.deploy()
	}

	r.scan()
	r.mu.Lock()
	h := &r.history
	h.Idle, h.LastKeys = idle, keys
	if h.Problems = problems; surveyErr == nil {
		h.After = identities
	}
	for _, n := range r.nodes {
		signalAll(n.pids(), unix.SIGSTOP)
	}
	for _, n := range r.nodes {
		n.powerOff()
		h.readKeys(n)
		h.readLogs(n)
	}
	h.readAudit(r.auditLog(), r.nodes)
}

func (r *run) revisions() (all []Revision, err error) {
	var newest int64
	if !within(r.waitTimeout, func() bool { newest = r.read(r.api); return newest != 0 }) {
		return nil, errors.New("the revisions cannot be listed")
	}
	for number := range newest {
		if err := r.retry(func(ctx context.Context) error {
			stored, err := r.api.Cluster().GetConfig(ctx, &skegv1.GetConfigRequest{Revision: number + 1})
			if err == nil {
				bySkeg := stored.GetAuthor() == "skeg" || stored.GetMessage() == rotationMessage
				all = append(all, Revision{settingsIn(stored.GetText()), stored.GetNumber(), stored.GetTime().AsTime(), bySkeg})
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	return all, nil
}
