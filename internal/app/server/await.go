package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/wait"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/diagnosis"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	connectionRecheck = time.Second
	// shownProblems is how many of an add-on's failures a message carries.
	shownProblems = 10
)

func (s *server) Await(request *skegv1.AwaitRequest, stream skegv1.ClusterService_AwaitServer) error {
	ctx := stream.Context()
	var outage plannedOutage
	var cluster *records.ClusterState
	var err error
	// If ctx ends first, the error of the last read is the one to report.
	_ = wait.PollUntilContextCancel(ctx, healthRecheck, true, func(ctx context.Context) (bool, error) {
		cluster, err = s.Store.Current(ctx)
		return !errors.Is(err, records.ErrUnreachable) || !outage.ongoing(ctx, s.State), nil
	})
	if err != nil {
		return err
	}
	if request.GetRevision() > cluster.Head.Number || request.GetRevision() < 0 {
		return invalid("there is no revision %d; the newest is %d", request.GetRevision(), cluster.Head.Number)
	}
	own := request.GetRevision()
	if own == 0 {
		request.Revision = cluster.Head.Number
		// After an automatic rollback, report on the operator's failed change rather than on the rollback.
		if cluster.Head.Undoes != 0 && cluster.Head.Author == rollout.Author {
			request.Revision = cluster.Head.Undoes
		}
	}

	var sent *skegv1.Progress
	for {
		cluster, changed := s.Store.Latest()
		progress := progressOf(redactorOf(ctx).clusterState(cluster), request)
		if err := s.checkConverged(ctx, cluster, request, own, progress); err != nil {
			return err
		}
		if !proto.Equal(progress, sent) {
			if err := stream.Send(progress); err != nil || progress.GetOutcome() != skegv1.Outcome_OUTCOME_UNSPECIFIED {
				return err
			}
			sent = progress
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(connectionRecheck):
			if !outage.ongoing(ctx, s.State) && !s.etcdConnected(ctx) {
				return records.ErrUnreachable // another node may still see the rollout
			}
		}
	}
}

// plannedOutage is the period in which a node cannot reach etcd because it is restarting its own etcd member or balancer.
type plannedOutage struct{ until time.Time }

func (o *plannedOutage) ongoing(ctx context.Context, st state.State) bool {
	for _, name := range []config.ComponentName{config.ComponentEtcd, config.ComponentBalancer} {
		if record, _ := reconcile.Get[unlisted.Probation](ctx, st, name); record.Trial != nil {
			o.until = time.Now().Add(store.LeaseTTL) // time for the node to take its locks again
		}
	}
	return time.Now().Before(o.until)
}

// checkConverged marks the progress of the revision own as failed if the cluster has converged without a part of that revision.
func (s *server) checkConverged(ctx context.Context, cluster *records.ClusterState, request *skegv1.AwaitRequest, own int64, progress *skegv1.Progress) error {
	if progress.GetOutcome() != skegv1.Outcome_OUTCOME_CONVERGED || own <= 1 {
		return nil
	}
	inForce := progress.GetRevision()
	if len(request.GetAddons()) > 0 {
		inForce = cluster.Head.Number // add-ons follow the newest revision at once
	}
	if inForce > own {
		if err := s.checkInForce(ctx, own, inForce, progress); err != nil || progress.GetOutcome() == skegv1.Outcome_OUTCOME_FAILED {
			return err
		}
	}
	return s.checkPausedPools(ctx, cluster, own, progress)
}

// checkInForce marks a revision's progress as failed if a later revision, which was rolled out in its place, has reverted any
// of its changes.
func (s *server) checkInForce(ctx context.Context, number, inForce int64, progress *skegv1.Progress) error {
	before, beforeErr := s.Store.Revision(ctx, number-1)
	own, ownErr := s.Store.Revision(ctx, number)
	if err := errors.Join(beforeErr, ownErr); errors.Is(err, records.ErrNotFound) {
		return nil // the revision is too old to be kept
	} else if err != nil {
		return err
	}
	// Walk back from the revision in force, to find the one that reverted the change.
	for n := inForce; n > number; n-- {
		later, err := s.Store.Revision(ctx, n)
		if errors.Is(err, records.ErrNotFound) {
			continue // a restore skips numbers
		} else if err != nil {
			return err
		}
		fields := change.Overtaken(before, own, later)
		if len(fields) == 0 {
			break
		}
		progress.Outcome = skegv1.Outcome_OUTCOME_FAILED
		progress.Message = fmt.Sprintf("revision %d is not in force: before it was rolled out, revision %d by %s changed %s",
			number, n, later.Author, strings.Join(fields[:min(len(fields), shownProblems)], ", "))
	}
	return nil
}

// checkPausedPools marks a revision's progress as failed if the revision has changed what a paused pool is to run.
func (s *server) checkPausedPools(ctx context.Context, cluster *records.ClusterState, number int64, progress *skegv1.Progress) error {
	pools := rollout.PausedPools(cluster, cluster.Head)
	if len(pools) == 0 {
		return nil
	}
	if before, err := s.Store.Revision(ctx, number-1); err == nil {
		pools = rollout.Withheld(cluster, before)
	} else if !errors.Is(err, records.ErrNotFound) {
		return err
	}
	if len(pools) > 0 {
		progress.Outcome, progress.ReasonCode = skegv1.Outcome_OUTCOME_FAILED, string(resources.ReasonPoolPaused)
		progress.Message = fmt.Sprintf("revision %d is stored, but is not in force in the paused pool %s; set `paused: false` to let it catch up", number, strings.Join(pools, ", "))
	}
	return nil
}

// progressOf follows a revision through those that superseded, continued or undid it.
func progressOf(cluster *records.ClusterState, request *skegv1.AwaitRequest) *skegv1.Progress {
	var undone *resources.RolloutSpec
	r, found := cluster.RolloutOf(request.GetRevision())
	for found && (r.Phase == resources.PhaseSuperseded || r.Phase == resources.PhaseRolledBack || r.Continues) {
		if inForceInSoak(r, request, undone) {
			break
		}
		// A change that fails during a soak is rolled back alone.
		alone := r.Soak != nil && r.Soak.RolledOut >= request.GetRevision()
		if r.Phase == resources.PhaseRolledBack && undone == nil && !alone {
			undone = new(r)
		}
		r, found = cluster.RolloutOf(r.Revision + 1)
	}
	if !found {
		r = resources.RolloutSpec{Revision: cluster.Head.Number, Phase: resources.PhasePreparing, Reason: "waiting for the leader to take it up"}
	}

	progress := &skegv1.Progress{Revision: r.Revision, Phase: string(r.Phase), Message: r.Reason, ReasonCode: string(r.ReasonCode), Failure: describeFailure(r.Failure)}
	progress.Steps, progress.Rotation = describeSteps(rollout.Detailed(cluster, r).Steps), describeRotation(r.Rotation)
	// A rollout that holds although it counts as rolled out waits only for nodes that catch up.
	catchingUp := r.Hold != nil && !r.Hold.Keys && cluster.Baseline.Revision == r.Revision
	behind := len(r.Behind) > 0 || r.ReasonCode == resources.ReasonPoolPaused || (catchingUp && cluster.Head.Undoes != 0)
	arrived := r.Phase == resources.PhaseComplete || restsAtHold(cluster, r, request) || (behind && request.GetTolerateDownNodes() && len(cluster.Head.RemainingVersions) == 0)
	if r.Soak != nil {
		arrived, catchingUp = inForceInSoak(r, request, undone), false
	}
	switch {
	case r.Phase == resources.PhaseFailed || (r.Phase == resources.PhasePaused && r.Failure != nil):
		progress.Outcome = skegv1.Outcome_OUTCOME_FAILED
	case undone != nil && (arrived || catchingUp):
		judgeRollback(cluster, request.GetAddons(), undone, progress)
	case undone != nil:
		progress.Message = strings.TrimSuffix(fmt.Sprintf("rolling back, since %s: %s", undone.Reason, r.Reason), ": ")
	case arrived:
		judgeAddons(cluster, request.GetAddons(), progress)
	}
	if rollout.Soaking(cluster) {
		mentionSoak(cluster, r, progress)
	}
	return progress
}

// mentionSoak makes sure that a message does not hide an upgrade which has yet to end.
func mentionSoak(cluster *records.ClusterState, r resources.RolloutSpec, progress *skegv1.Progress) {
	if r.ReasonCode != resources.ReasonUpgradeSoaking || !strings.HasSuffix(progress.GetMessage(), r.Reason) {
		progress.Message = strings.TrimPrefix(progress.GetMessage()+"; "+rollout.DescribeSoak(rollout.SoakStatus(cluster.Baseline, cluster.Head)), "; ")
	}
	if progress.GetOutcome() == skegv1.Outcome_OUTCOME_CONVERGED {
		progress.Message = fmt.Sprintf("Revision %d is rolled out, apart from the rest of the upgrade: %s", r.Revision, progress.GetMessage())
	}
}

// inForceInSoak reports whether a rollout has done all that it may during a soak, and the caller does not wait for the upgrade.
func inForceInSoak(r resources.RolloutSpec, request *skegv1.AwaitRequest, undone *resources.RolloutSpec) bool {
	return r.Soak != nil && r.Soak.RolledOut == r.Revision && (request.GetTolerateSoak() || undone != nil)
}

func describeSteps(steps []resources.Step) (messages []*skegv1.Step) {
	for _, step := range steps {
		messages = append(messages, &skegv1.Step{
			Kind: string(step.Kind), Node: step.Node, Component: string(step.Component), Change: step.Change, State: string(step.State),
		})
	}
	return messages
}

func describeFailure(failure *resources.Failure) *skegv1.Failure {
	if failure == nil {
		return nil
	}
	return &skegv1.Failure{Node: failure.Node, Component: string(failure.Component), Reason: failure.Reason, Log: failure.Log}
}

// judgeRollback sets a rollback's outcome, once the add-ons' objects have been restored or have failed to be.
func judgeRollback(cluster *records.ClusterState, addons []string, undone *resources.RolloutSpec, progress *skegv1.Progress) {
	message := fmt.Sprintf("revision %d was rolled back: %s", undone.Revision, undone.Reason)
	switch judgeAddons(cluster, addons, progress); progress.GetOutcome() {
	case skegv1.Outcome_OUTCOME_UNSPECIFIED:
		return
	case skegv1.Outcome_OUTCOME_FAILED:
		message += "; some objects could not be restored, and skeg keeps trying"
	}
	progress.Outcome, progress.Message, progress.Failure = skegv1.Outcome_OUTCOME_FAILED, message, describeFailure(undone.Failure)
	progress.ReasonCode = string(undone.ReasonCode)
}

// judgeAddons sets a finished rollout's outcome, once an apply has been attempted for every object of the add-ons.
func judgeAddons(cluster *records.ClusterState, names []string, progress *skegv1.Progress) {
	var pending, failed []string
	var sources map[string]source.Source
	if len(names) > 0 {
		sources = source.Sources(&cluster.Head.Config, cluster.Baseline.Builtins)
	}
	for _, name := range names {
		counts, settled := addonProgress(cluster, name, sources[name])
		progress.Addons = append(progress.Addons, counts)
		if !settled {
			pending = append(pending, name+diagnosis.AwaitedHook(cluster.Statuses[name]))
		} else if len(counts.GetProblems()) > 0 {
			failed = append(failed, name)
		}
	}
	switch {
	case len(pending) > 0:
		progress.Message = "applying " + strings.Join(pending, ", ")
	case len(failed) > 0:
		progress.Outcome = skegv1.Outcome_OUTCOME_FAILED
		progress.Message = fmt.Sprintf("some objects of %s cannot be applied; the others were, and skeg keeps trying", strings.Join(failed, ", "))
	default:
		progress.Outcome = skegv1.Outcome_OUTCOME_CONVERGED
	}
}

// addonProgress takes a zero source for an add-on that has been removed.
func addonProgress(cluster *records.ClusterState, name string, source source.Source) (_ *skegv1.AddonProgress, settled bool) {
	progress, status := &skegv1.AddonProgress{Name: name}, cluster.Statuses[name]
	if status.Inputs != source.Inputs {
		return progress, false
	}
	progress.Applied, progress.Ready = int32(status.Applied), int32(status.Ready)
	progress.Failed, progress.Pending = int32(status.Failed), int32(status.Pending)
	progress.Problems = diagnosis.Failures(status, shownProblems)
	return progress, status.Pending == 0
}
