package cli

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/resources"
)

func (a *app) nodeCommand() *cobra.Command {
	list := &cobra.Command{Use: "list", Short: "List the cluster's nodes", Example: "  skegctl node list"}
	remove := &cobra.Command{
		Use:   "remove NODE",
		Short: "Take a live or dead node out of the cluster",
		Long: `Take a live or dead node out of the cluster.

NODE is a name or an address. A removal that would lose etcd's quorum is refused.`,
		Example: "  skegctl node remove n3",
	}
	return group("node", "List and remove nodes", list.Example+"\n"+remove.Example,
		a.clusterWide(list, a.listNodes), a.clusterWide(remove, a.removeNode))
}

func (a *app) listNodes(ctx context.Context, _ []string) error {
	members, err := client.List[resources.MemberSpec](ctx, a.client)
	if err != nil {
		return err
	}
	list := a.out.list("NAME", "ROLE", "ADDRESS", "STATE", "HEALTHY", "REVISION", "KUBERNETES", "SKEG", "LOCKS")
	for _, member := range members {
		name, m := member.Metadata().ID(), member.Value()
		data, err := json.Marshal(m)
		if err != nil {
			return err
		}
		value, err := objectOfJSON(data)
		if err != nil {
			return err
		}
		value["name"] = name
		list.add(value, name, string(m.Role), m.Address.String(), string(m.State), strconv.FormatBool(m.Healthy),
			strconv.FormatInt(m.Revision, 10), m.Kubernetes, m.Skeg, strings.Join(m.Locks, ","))
	}
	return list.flush()
}

func (a *app) removeNode(ctx context.Context, args []string) error {
	if _, err := a.client.Cluster().RemoveNode(ctx, &skegv1.RemoveNodeRequest{Node: args[0]}); err != nil {
		return err
	}
	return a.out.result(object{"node": args[0], "removed": true}, "Removed %s.", args[0])
}
