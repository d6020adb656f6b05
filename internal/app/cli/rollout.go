package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pkg/term"
)

func (a *app) rolloutCommand() *cobra.Command {
	return group("rollout", "Follow and control the rollout of a change", "  skegctl rollout status --wait\n  skegctl rollout pause",
		a.statusCommand(),
		a.steerCommand("pause", "Pause the rollout once its current step has ended", "paused", skegv1.SteerAction_STEER_ACTION_PAUSE),
		a.steerCommand("resume", "Resume a paused rollout", "resumed", skegv1.SteerAction_STEER_ACTION_RESUME),
		a.steerCommand("proceed", "End the soak or the rotation's hold that the rollout waits for, or let this rollout ignore the maintenance windows or the checks that hold it", "going on", skegv1.SteerAction_STEER_ACTION_PROCEED),
		a.abortCommand(), a.restartCommand(), a.rewriteCommand())
}

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show the status of the newest rollout; exit 1 if it has failed",
		Example: "  skegctl rollout status\n  skegctl rollout status --wait",
	}
	wait := command.Flags().Bool("wait", false, "wait until every node has converged or the rollout has failed")
	return a.clusterWide(command, func(ctx context.Context, _ []string) error {
		if *wait {
			last, err := a.follow(ctx, &skegv1.AwaitRequest{})
			if err != nil {
				return err
			}
			return a.printOutcome(last, objectOf(last))
		}
		stream, err := a.client.Cluster().Await(ctx, &skegv1.AwaitRequest{})
		if err != nil {
			return err
		}
		progress, err := stream.Recv()
		if err != nil {
			return err
		}
		return a.printStatus(progress)
	})
}

func (a *app) printStatus(progress *skegv1.Progress) error {
	text := headline(progress)
	for _, addon := range progress.GetAddons() {
		text += "\n" + describeAddon(addon)
	}
	if steps := progress.GetSteps(); len(steps) > 0 {
		table := term.NewTable("STEP", "NODE", "COMPONENT", "STATE", "CHANGE")
		for i, step := range steps {
			table.Add(strconv.Itoa(i+1), cmp.Or(step.GetNode(), "-"), cmp.Or(step.GetComponent(), "-"), step.GetState(), step.GetChange())
		}
		text = paragraphs(table.String()) + text
	}
	hasFailed := progress.GetOutcome() == skegv1.Outcome_OUTCOME_FAILED
	if !hasFailed {
		text += describeFailure(progress.GetFailure()) + describeDependents(progress.GetRotation().GetDependents()) // a rollout can be paused on a failure
	}
	if err := a.out.result(objectOf(progress), "%s", text); err != nil || !hasFailed {
		return err
	}
	return errors.New(describeOutcome(progress))
}

func (a *app) steerCommand(name, short, done string, action skegv1.SteerAction) *cobra.Command {
	command := &cobra.Command{Use: name, Short: short, Example: "  skegctl rollout " + name}
	return a.clusterWide(command, func(ctx context.Context, _ []string) error {
		response, err := a.client.Cluster().Steer(ctx, &skegv1.SteerRequest{Action: action})
		if status.Code(err) == codes.InvalidArgument { // the daemon does not know the action
			return fmt.Errorf("skegd is too old for `skegctl rollout %s`, and nothing was changed", name)
		}
		if err != nil {
			return err
		}
		return a.out.result(objectOf(response), "The rollout of revision %d is %s.", response.GetRevision(), done)
	})
}

func (a *app) abortCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "abort",
		Short:   "Cancel the rollout and return to the last revision that was rolled out, or undo an upgrade that soaks",
		Example: "  skegctl rollout abort",
	}
	options := newOptionsWithoutPreflight(command)
	return a.everyNode(command, func(ctx context.Context, _ []string) error {
		return a.change(ctx, &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Abort{Abort: true}}, *options)
	})
}

func (a *app) restartCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "restart COMPONENT",
		Short:   "Restart a component on each node in turn",
		Example: "  skegctl rollout restart kube-apiserver",
	}
	options := newChangeOptions(command)
	return a.everyNode(command, func(ctx context.Context, args []string) error {
		return a.change(ctx, &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Restart{Restart: args[0]}}, *options)
	})
}

func (a *app) rewriteCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "rewrite",
		Short:   "Store Kubernetes' objects again in their current version, as an upgrade does",
		Example: "  skegctl rollout rewrite",
	}
	options := newOptionsWithoutPreflight(command)
	return a.everyNode(command, func(ctx context.Context, _ []string) error {
		return a.change(ctx, &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Rewrite{Rewrite: true}}, *options)
	})
}
