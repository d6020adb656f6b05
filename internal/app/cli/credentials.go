package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/resources"
)

func (a *app) credentialsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "credentials",
		Short: "Print a short-lived skegconfig; list and revoke credentials",
		Long: `Print a short-lived skegconfig; list and revoke credentials.

A reader sees everything but secrets and logs. A planner can also plan changes, as a CI job does for a pull request.
An operator has a reader's rights, and can pause and resume rollouts, cordon and drain. An admin can do anything.
The role backup can fetch an encrypted snapshot, and nothing else.
The private key is generated on this machine and is never sent to the cluster.

If you have lost every admin skegconfig, run this command on a control-plane node with --state-dir.`,
		Example: `  (umask 077; skegctl credentials --role reader --name dashboard --ttl 720h > reader.skegconfig)
  skegctl credentials --role operator --name oncall --ttl 8h | skegctl context add - --name oncall
  skegctl credentials list`,
	}
	role := command.Flags().String("role", "", "the holder's `ROLE`: backup, reader, planner, operator or admin")
	requireOneOf(command, "role")
	name := command.Flags().String("name", "", "the holder's `NAME` in the history and the audit log (default the role)")
	ttl := durationFlag(credential.DefaultLifetime)
	command.Flags().Var(&ttl, "ttl", "how long the credential is valid")
	stateDir := command.Flags().String("state-dir", "", "sign with the keys in this state `DIR` of a control-plane node, without calling a daemon")
	command.AddCommand(a.listCredentialsCommand(), a.revokeCommand())

	return a.offline(command, func(ctx context.Context, _ []string) error {
		key, public, err := credential.NewKey()
		if err != nil {
			return err
		}
		request := credential.Request{Name: cmp.Or(*name, *role), Role: credential.Role(*role), Lifetime: time.Duration(ttl), PublicKey: public}
		if err := request.Check(); err != nil {
			return invalid(err)
		}
		if command.Flags().Changed("state-dir") {
			if err := refuseGlobals(command, "with --state-dir, "+command.CommandPath(), "nodes", "context"); err != nil {
				return err
			}
			return a.issueFromDisk(*stateDir, request, key)
		}
		return a.issue(ctx, request, key)
	})
}

func (a *app) issue(ctx context.Context, request credential.Request, key []byte) error {
	if err := a.connect(); err != nil {
		return err
	}
	defer a.client.Close()
	ctx, err := a.routeToNode(ctx)
	if err != nil {
		return err
	}
	response, err := a.client.Cluster().IssueCredential(ctx, &skegv1.IssueCredentialRequest{
		Name: request.Name, Role: string(request.Role), Ttl: durationpb.New(request.Lifetime), PublicKey: request.PublicKey,
	})
	if err != nil {
		return err
	}
	cluster := a.cluster // the context's name, which may include a role, is only a fallback
	if current, err := client.Get[resources.ClusterConfigSpec](ctx, a.client, resources.Current); err == nil {
		cluster = current.Value().Config.Name
	}
	ca := response.GetCa()
	if len(ca) == 0 {
		ca = a.context.CA
	}
	return a.printSkegconfig(cluster, client.Context{Endpoints: a.context.Endpoints, CA: ca, Crt: response.GetCertificate(), Key: key})
}

func (a *app) issueFromDisk(path string, request credential.Request, key []byte) error {
	dir, err := statedir.Open(path)
	if err != nil {
		return invalid(err)
	}
	seed, node, err := dir.Load()
	if err != nil {
		return invalid(err)
	}
	keys, err := dir.Keys(seed)
	if err != nil {
		return invalid(err)
	}
	if keys.Lasting().API.Key == "" {
		return invalidf("%s is a worker's, which cannot sign; use a control-plane node", dir)
	}
	issued := client.Context{Endpoints: a.endpoints, CA: []byte(keys.Bundle(pki.SkegCA)), Key: key}
	if len(issued.Endpoints) == 0 {
		issued.Endpoints = []string{node.Config.Address.String()}
	}
	if issued.Crt, err = credential.Sign(keys.Lasting(), request, time.Now()); err != nil {
		return err
	}
	return a.printSkegconfig(seed.CachedState.Head.Config.Name, issued)
}

func (a *app) printSkegconfig(cluster string, issued client.Context) error {
	c, err := credential.Parse(issued.Crt)
	if err != nil {
		return err
	}
	issued.Nodes = []string{skegv1.AnyNode} // talosctl insists on a default node
	text, err := client.Config{Context: cluster, Contexts: map[string]client.Context{cluster: issued}}.Marshal()
	if err != nil {
		return err
	}
	a.screen.Say("Credential %s gives %s the role %s until %s.", c.ID, c.Name, c.Role, c.Expires.Format(time.RFC3339))
	return a.out.documents(text)
}

func (a *app) listCredentialsCommand() *cobra.Command {
	command := &cobra.Command{Use: "list", Short: "List the credentials that have not expired", Example: "  skegctl credentials list"}
	return a.clusterWide(command, func(ctx context.Context, _ []string) error {
		response, err := a.client.Cluster().ListCredentials(ctx, &skegv1.ListCredentialsRequest{})
		if err != nil {
			return err
		}
		own, _ := credential.Parse(a.context.Crt) // connect has parsed it
		list := a.out.list("ID", "NAME", "ROLE", "EXPIRES", "ISSUER", "STATE")
		for _, c := range response.GetCredentials() {
			value, state := objectOf(c), "valid"
			if value["own"] = c.GetId() == own.ID; c.GetRevoked() {
				state = "revoked"
			} else if c.GetId() == own.ID {
				state = "valid, yours"
			}
			list.add(value, c.GetId(), cmp.Or(c.GetName(), "-"), cmp.Or(c.GetRole(), "-"),
				c.GetExpires().AsTime().Format(time.RFC3339), describeIssuer(c), state)
		}
		return list.flush()
	})
}

func describeIssuer(c *skegv1.Credential) string {
	if c.GetIssuerName() == "" {
		return cmp.Or(c.GetIssuer(), "-")
	}
	return fmt.Sprintf("%s (%s)", c.GetIssuer(), c.GetIssuerName())
}

func (a *app) revokeCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "revoke ID",
		Short:   "Revoke a credential on every node, and end its open calls",
		Example: "  skegctl credentials revoke 3f2a9c0d41b7e685\n  skegctl credentials revoke 3f2a9c0d41b7e685 --cascade",
	}
	force := command.Flags().Bool("force", false, "revoke the credential even if this command is using it, or it is not listed")
	cascade := command.Flags().Bool("cascade", false, "also revoke the credentials and join tokens that it issued, those that they issued, and so on")
	return a.clusterWide(command, func(ctx context.Context, args []string) error {
		response, err := a.client.Cluster().RevokeCredential(ctx, &skegv1.RevokeCredentialRequest{Id: args[0], Force: *force, Cascade: *cascade})
		if err != nil {
			return err
		}
		c, whose := response.GetCredential(), ""
		if c.GetName() != "" {
			whose = fmt.Sprintf(" (%s, %s)", c.GetName(), c.GetRole())
		}
		result := objectOf(c)
		switch {
		case *cascade && response.GetCascade() == nil:
			return fmt.Errorf("only %s%s was revoked, since the node that answered runs a skegd that is too old for --cascade", args[0], whose)
		case *cascade:
			result["cascade"] = objectOf(response.GetCascade())
			a.describeCascade(response.GetCascade())
		case c.GetRole() == string(credential.Admin):
			a.screen.Say("The credentials, tokens and kubeconfigs that it issued stay valid: --cascade revokes the credentials and tokens.")
		}
		return a.out.result(result, "Revoked %s%s.", args[0], whose)
	})
}

func (a *app) describeCascade(taken *skegv1.Cascade) {
	for _, c := range taken.GetCredentials() {
		a.screen.Say("Revoked credential %s (%s, %s), issued by %s.", c.GetId(), c.GetName(), c.GetRole(), describeIssuer(c))
	}
	for _, t := range taken.GetTokens() {
		a.screen.Say("Revoked token %s (%s), which had admitted %s.", t.GetId(), t.GetRole(), count(int(t.GetUsed()), "node"))
	}
	for _, t := range taken.GetUnattributed() {
		a.screen.Say("warning: token %s stays valid, since its issuer is not on record; 'skegctl token revoke' ends it.", t.GetId())
	}
	a.screen.Say("Kubeconfigs, nodes that have joined, and keys that were read cannot be revoked. 'skegctl logs audit' shows what was fetched, " +
		"and 'skegctl rotate all' replaces the keys.")
}
