package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/pkg/chunks"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/pkg/client"
)

func (a *app) etcdCommand() *cobra.Command {
	members := &cobra.Command{Use: "members", Short: "List etcd's members; works without quorum", Example: "  skegctl etcd members"}
	save := &cobra.Command{
		Use:   "snapshot FILE",
		Short: "Save etcd's data and the cluster's keys",
		Long: `Save etcd's data and the cluster's keys.

The file is all that a restore on new machines needs. It contains the keys, so keep it secret.
The file appears only once it is complete and verified.

With --encrypt, or with the role backup, the node encrypts the snapshot to the recipients in etcd.snapshots.encryptTo.
skegctl cannot look inside such a file without an identity; 'skegctl etcd verify' does.`,
		Example: "  skegctl etcd snapshot prod.snapshot\n  skegctl etcd snapshot prod.snapshot.age --encrypt",
	}
	encrypt := save.Flags().Bool("encrypt", false, "have the node encrypt the snapshot (always so for the role backup)")
	saveSnapshot := func(ctx context.Context, args []string) error {
		own, _ := credential.Parse(a.context.Crt) // connect has parsed it
		if *encrypt || own.Role == credential.Backup && !save.Flags().Changed("encrypt") {
			return a.saveEncryptedSnapshot(ctx, args[0])
		}
		return a.saveSnapshot(ctx, args)
	}
	restore := a.restoreCommand()
	rebuild := &cobra.Command{
		Use:   "rebuild NODE",
		Short: "Replace a node's etcd data with a copy from the other members",
		Long: `Replace a node's etcd data with a copy from the other members.

This repairs a member whose database is damaged, lost or inconsistent. It is refused unless the other members have a quorum.
The old data is deleted once the new member is a voter.`,
		Example: "  skegctl etcd rebuild n2",
	}
	return group("etcd", "Manage etcd", members.Example+"\n"+save.Example+"\n"+restore.Example,
		a.clusterWide(members, a.listEtcdMembers), a.clusterWide(save, saveSnapshot), a.backupsCommand(), a.verifyCommand(), restore, a.online(rebuild, a.rebuildEtcd))
}

func (a *app) rebuildEtcd(ctx context.Context, args []string) error {
	if len(a.nodes) > 0 || args[0] == anyNode || args[0] == skegv1.AnyNode {
		return invalidf("name one node, as the argument and without -n")
	}
	a.screen.Say("Rebuilding etcd on %s.", args[0])
	if _, err := a.client.Cluster().RebuildEtcd(client.WithNode(ctx, args[0]), &skegv1.RebuildEtcdRequest{}); err != nil {
		return err
	}
	return a.out.result(object{"node": args[0], "rebuilt": true}, "etcd on %s has the others' data, and votes again.", args[0])
}

func (a *app) listEtcdMembers(ctx context.Context, _ []string) error {
	response, err := a.client.Cluster().EtcdMembers(ctx, &skegv1.EtcdMembersRequest{})
	if err != nil {
		return err
	}
	list := a.out.list("NAME", "ID", "PEER", "ROLE", "HEALTHY", "VERSION", "SIZE", "IN USE", "PROBLEMS")
	for _, m := range response.GetMembers() {
		role := "follower"
		if m.GetLeader() {
			role = "leader"
		} else if m.GetLearner() {
			role = "learner"
		}
		problems := slices.Clone(m.GetAlarms())
		if m.GetProblem() != "" {
			problems = append(problems, m.GetProblem())
		}
		list.add(objectOf(m), m.GetName(), m.GetId(), m.GetPeerUrl(), role, strconv.FormatBool(m.GetHealthy()), m.GetVersion(),
			mebibytes(m.GetSize()), mebibytes(m.GetSizeInUse()), strings.Join(problems, "; "))
	}
	return list.flush()
}

func (a *app) saveSnapshot(ctx context.Context, args []string) error {
	path := args[0]
	file, err := newDownload("a snapshot", path)
	if err != nil {
		return err
	}
	defer file.Discard()
	stream, err := a.client.Cluster().Snapshot(ctx, &skegv1.SnapshotRequest{})
	if err != nil {
		return err
	}
	size, err := io.Copy(file, &chunks.Reader{From: stream})
	if err != nil {
		return fmt.Errorf("take a snapshot: %w", err)
	}
	info, err := snapshot.Verify(io.NewSectionReader(file, 0, size))
	if err != nil {
		return fmt.Errorf("%s was not written: %w", path, err)
	}
	if err := file.Commit(); err != nil {
		return fmt.Errorf("save the snapshot: %w", err)
	}
	return a.out.result(object{"file": path, "size": size, "cluster": info.Cluster, "taken": info.Taken},
		"Saved %s (%s), verified. It holds the keys of cluster %s: keep it secret.", path, mebibytes(size), info.Cluster)
}
