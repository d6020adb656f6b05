package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/resources"
)

// change makes the change, and reports its steps and failures.
func (c *sealedCopy) change(ctx context.Context, change *Change, report *Report) error {
	response, err := change.Submit(ctx, c.api)
	if err != nil || !response.GetChanged() {
		return err
	}
	report.Changed = true
	last, err := change.Follow(ctx, c.api, &skegv1.AwaitRequest{Revision: response.GetRevision()})
	if err != nil {
		return err
	}
	if report.Steps, err = c.steps(ctx, response.GetRevision(), last); err != nil {
		return err
	}
	if last.GetOutcome() != skegv1.Outcome_OUTCOME_CONVERGED {
		failure := last.GetFailure()
		report.Failures = append(report.Failures,
			Failure{StageRollout, cmp.Or(failure.GetComponent(), "rollout"), cmp.Or(failure.GetReason(), last.GetMessage()), failure.GetLog()})
		return nil
	}
	for _, addon := range response.GetAddons() {
		if err := c.judgeAddon(ctx, response.GetRevision(), addon, report); err != nil {
			return err
		}
	}
	return nil
}

// steps returns the steps of a revision, and of those that continue its upgrade. It leaves out the steps of a rollback.
func (c *sealedCopy) steps(ctx context.Context, revision int64, last *skegv1.Progress) (steps []Step, err error) {
	rollouts := map[int64]resources.RolloutSpec{}
	// The resources can be a moment behind the progress.
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		all, err := client.List[resources.RolloutSpec](ctx, c.api)
		for _, rollout := range all {
			rollouts[rollout.Value().Revision] = rollout.Value()
		}
		return string(rollouts[last.GetRevision()].Phase) == last.GetPhase(), err
	})
	for more := true; more; revision++ {
		rollout := rollouts[revision]
		for _, step := range rollout.Steps {
			steps = append(steps, Step{step.Kind, step.Component, step.Change, step.State})
		}
		more = rollout.Continues && rollout.Phase == resources.PhaseComplete
	}
	return steps, err
}

// judgeAddon reports an add-on's failed objects. An object that needs a pod or a webhook is an omission instead.
func (c *sealedCopy) judgeAddon(ctx context.Context, revision int64, name string, report *Report) error {
	subject := "add-on " + name
	status, err := c.awaitAddon(ctx, revision, name)
	if err != nil {
		return err
	}
	if status.Error != "" {
		report.Failures = append(report.Failures, Failure{Stage: StageAddons, Subject: subject, Reason: status.Error})
	}
	if hook := slices.IndexFunc(status.Objects, awaitsPod); hook >= 0 {
		report.NotRehearsed.Add(sealed.CodeAddon, subject, fmt.Sprintf("its hook %s needs a kubelet, so what follows the hook was not applied", status.Objects[hook].ObjectRef))
	}
	if status.Failed == 0 {
		return nil
	}
	apis, err := c.readExtensions(ctx)
	if err != nil {
		return err
	}
	for _, object := range status.Objects {
		switch {
		case object.Result != resources.ObjectFailed && object.Result != resources.ObjectConflict:
		case object.Result == resources.ObjectFailed && apis.needService(schema.FromAPIVersionAndKind(object.APIVersion, object.Kind)):
			report.NotRehearsed.Add(sealed.CodeAddon, subject, fmt.Sprintf("%s needs a conversion webhook or an aggregated API", object.ObjectRef))
		default:
			report.Failures = append(report.Failures,
				Failure{Stage: StageAddons, Subject: subject, Reason: fmt.Sprintf("%s:%d: %s: %s", object.File, object.Line, object.ObjectRef, object.Reason)})
		}
	}
	return nil
}

func awaitsPod(object resources.ObjectStatus) bool {
	return object.ReasonCode == resources.ReasonAwaitingHook && slices.Contains([]string{"Job", "Pod"}, object.Kind)
}

// awaitAddon returns an add-on's status once every object has been tried, or a hook waits for a pod. The status is empty if all is well.
func (c *sealedCopy) awaitAddon(ctx context.Context, revision int64, name string) (status resources.ManifestStatusSpec, err error) {
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		// Await would wait for a hook for ever, so only its first answer is read.
		var progress *skegv1.Progress
		var err error
		for progress, err = range c.api.Await(ctx, &skegv1.AwaitRequest{Revision: revision, Addons: []string{name}}) {
			break
		}
		if status = (resources.ManifestStatusSpec{}); err != nil || progress.GetOutcome() == skegv1.Outcome_OUTCOME_CONVERGED {
			return true, err
		}
		if resource, err := client.Get[resources.ManifestStatusSpec](ctx, c.api, name); err == nil { // a new add-on has none yet
			status = resource.Value()
		}
		failed := progress.GetOutcome() == skegv1.Outcome_OUTCOME_FAILED && status.Pending == 0 && (status.Failed > 0 || status.Error != "")
		return failed || slices.ContainsFunc(status.Objects, awaitsPod), nil
	})
	return status, err
}
