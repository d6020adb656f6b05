package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/etcd/backup"
	"github.com/skeg-project/skeg/internal/pkg/chunks"
	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
)

func (a *app) restoreCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Rebuild the cluster from a snapshot",
		Long: `Rebuild the cluster from a snapshot.

The file is verified before anything is changed. One node restores the snapshot and moves its old data aside.
The other nodes then rejoin that node automatically. Everything written since the snapshot is lost.

` + backupHelp,
		Example: "  skegctl etcd restore prod.snapshot -n n1\n  skegctl etcd restore s3://backups/prod --identity backup.key",
	}
	yes := command.Flags().BoolP("yes", "y", false, "do not ask for confirmation (skegctl asks only on a terminal)")
	other := command.Flags().Bool("other-cluster", false, "accept another cluster's snapshot, whose CAs and keys then replace this cluster's")
	source := backupFlags(command)
	wait := durationFlag(5 * time.Minute)
	command.Flags().Var(&wait, "wait", "how long the cluster may take to become healthy")
	return a.clusterWide(command, func(ctx context.Context, args []string) error {
		from, err := a.openBackup(ctx, args[0], source)
		if err != nil {
			return err
		}
		defer from.Close()
		restored, err := a.restore(ctx, from, !*yes && term.IsTerminal(a.stdin), *other)
		if err != nil {
			return err
		}
		node := restored.GetNode()
		a.screen.Say("%s has taken the snapshot, and has set its old data aside in %s. Waiting for the cluster.", node, restored.GetSetAside())
		for _, warning := range restored.GetWarnings() {
			a.screen.Say("warning: %s", term.Line(warning))
		}
		if err := a.awaitRestore(client.WithNode(ctx, node), restored.GetEpoch(), time.Duration(wait)); err != nil {
			return fmt.Errorf("the restore carries on, and 'skegctl health --wait 5m' follows it: %s", explain(ctx, err))
		}
		return a.out.result(objectOf(restored), "Restored on %s, and the cluster is healthy.", node)
	})
}

func (a *app) restore(ctx context.Context, from *backup.Backup, ask, otherCluster bool) (*skegv1.RestoreResponse, error) {
	archive, err := from.Open()
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	version, err := a.client.Cluster().Version(ctx, &skegv1.VersionRequest{})
	if err != nil {
		return nil, err
	}
	a.screen.Say("Restoring cluster %s as it was at %s, on %s.", from.Info.Cluster, from.Info.Taken.UTC().Format(time.RFC3339), version.GetNode())
	if from.Info.Roots.Intermediate(pki.EtcdCA) {
		a.screen.Say("etcd gets a self-signed CA in place of your intermediate; 'skegctl rotate ca --pki' brings another.")
	}
	if ask {
		a.screen.Say("All that was written since then will be lost. Go on? [y/N]")
		answer, _ := interruptibly(ctx, func() (string, error) { return bufio.NewReader(a.stdin).ReadString('\n') })
		if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
			return nil, errors.New("nothing was restored")
		}
	}
	ctx, cancel := context.WithCancel(client.WithNode(ctx, version.GetNode()))
	defer cancel()
	call := a.client.Cluster().Restore
	if otherCluster {
		call = a.client.Cluster().RestoreOtherCluster
	}
	stream, err := call(ctx)
	if err != nil {
		return nil, err
	}
	return chunks.Send(stream, archive)
}

// awaitRestore waits for the new epoch, and then for health. Until the daemon has reloaded, it reports the health of the
// old cluster.
func (a *app) awaitRestore(ctx context.Context, epoch int64, limit time.Duration) error {
	deadline := time.Now().Add(limit)
	err := poll(ctx, retryPause, func(ctx context.Context) (bool, error) {
		version, err := a.client.Cluster().Version(ctx, &skegv1.VersionRequest{})
		reloaded := version.GetEpoch() >= epoch
		if !reloaded && time.Now().After(deadline) {
			return false, errors.Join(fmt.Errorf("the node has not started from the snapshot after %s", limit), err)
		}
		return reloaded, nil
	})
	if err != nil {
		return err
	}
	health, err := a.awaitHealth(ctx, deadline)
	if problems := health.GetProblems(); len(problems) > 0 {
		return fmt.Errorf("not healthy after %s\n%s", limit, strings.TrimSpace(problemTable(problems).String()))
	}
	return err
}
