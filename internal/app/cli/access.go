package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
)

func (a *app) kubeconfigCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "kubeconfig",
		Short:   "Print a short-lived admin kubeconfig",
		Example: "  (umask 077; skegctl kubeconfig --ttl 1h > admin.kubeconfig)",
	}
	ttl := lifetimeFlag(12 * time.Hour)
	command.Flags().Var(&ttl, "ttl", "how long it is valid")
	return a.clusterWide(command, func(ctx context.Context, _ []string) error {
		response, err := a.client.Cluster().Kubeconfig(ctx, &skegv1.KubeconfigRequest{Ttl: ttl.proto()})
		if err != nil {
			return err
		}
		return a.out.documents(response.GetKubeconfig())
	})
}

func (a *app) tokenCommand() *cobra.Command {
	create := &cobra.Command{
		Use:     "create",
		Short:   "Print a token with which one node can join",
		Example: "  skegctl token create --role controlplane --ttl 10m",
	}
	role := create.Flags().String("role", "", "the new node's `ROLE`: controlplane or worker")
	create.MarkFlagsOneRequired("role")
	ttl := lifetimeFlag(time.Hour)
	create.Flags().Var(&ttl, "ttl", "how long it is valid")
	return group("token", "Admit new nodes", create.Example, a.clusterWide(create, func(ctx context.Context, _ []string) error {
		response, err := a.client.Cluster().CreateToken(ctx, &skegv1.CreateTokenRequest{Role: *role, Ttl: ttl.proto()})
		if err != nil {
			return err
		}
		a.screen.Say("This token works once, until %s. On the new machine, run: skegd join TOKEN",
			response.GetExpires().AsTime().Format(time.RFC3339))
		return a.out.result(objectOf(response), "%s", response.GetToken())
	}))
}
