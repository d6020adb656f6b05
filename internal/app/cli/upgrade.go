package cli

import (
	"context"

	"github.com/spf13/cobra"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/pkg/config"
)

func (a *app) upgradeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "upgrade",
		Short: "Move Kubernetes to another version, and follow the rollout",
		Long: `Move Kubernetes to another version, and follow the rollout.

Preflight checks run first. Each minor version on the way gets its own revision. The cluster carries out the
upgrade, and rolls back if a step fails. Ctrl-C stops the progress display, not the upgrade.

With rollout.soak, the command waits through the soak, and exits 0 only when the whole upgrade has ended.`,
		Example: "  skegctl upgrade --to 1.34.3 --dry-run\n  skegctl upgrade --to 1.34.3 --rehearse",
	}
	to := command.Flags().String("to", "", "the Kubernetes `VERSION`, such as 1.34.3")
	requireOneOf(command, "to")
	hold := command.Flags().Bool("hold-kubelets", false, "leave the kubelets as they are, by setting kubelet.version")
	rehearse := command.Flags().Bool("rehearse", false, "try the upgrade on a sealed copy first, and go on only if that passes")
	options := newRehearsalOptions(command, newChangeOptions(command))
	return a.everyNode(command, func(ctx context.Context, _ []string) error {
		version, err := config.ParseVersion(*to)
		if err != nil {
			return invalidf("--to: %w", err)
		}
		if len(options.nodeFiles) > 0 && !*rehearse {
			return invalidf("--node-file needs --rehearse")
		}
		if !options.skipPreflight {
			a.screen.Say("Running preflight for Kubernetes %s, which may download it.", version)
		}
		options.request = &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Upgrade{Upgrade: version.String()}, HoldKubelets: *hold}
		ctx, stop := options.limit(ctx) // one limit for the rehearsal and the upgrade
		defer stop()
		if *rehearse {
			if err := a.rehearseFirst(ctx, options); err != nil {
				return err
			}
		}
		return a.change(ctx, options.request, *options.changeOptions)
	})
}

func (a *app) rollbackCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "rollback",
		Short:   "Return to an earlier configuration, as a new revision",
		Example: "  skegctl rollback\n  skegctl rollback --to 4 --dry-run",
	}
	var to revisionFlag
	command.Flags().Var(&to, "to", "the revision to return to (default the last good one before the newest)")
	options := newChangeOptions(command)
	return a.everyNode(command, func(ctx context.Context, _ []string) error {
		return a.change(ctx, &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Rollback{Rollback: int64(to)}}, *options)
	})
}
