package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/internal/pki/token"
	"github.com/skeg-project/skeg/pkg/config"
)

const unlimited = "unlimited"

// usesFlag is how many nodes a token admits, or records.UnlimitedUses.
type usesFlag int64

func (u *usesFlag) Type() string { return "N" }

func (u *usesFlag) String() string {
	if *u == records.UnlimitedUses {
		return unlimited
	}
	return strconv.FormatInt(int64(*u), 10)
}

func (u *usesFlag) Set(text string) error {
	switch number, err := strconv.ParseInt(text, 10, 64); {
	case text == unlimited:
		*u = records.UnlimitedUses
	case err != nil || number < 1:
		return errors.New("use a whole number from 1 up, or " + unlimited)
	default:
		*u = usesFlag(number)
	}
	return nil
}

func (a *app) tokenCommand() *cobra.Command {
	create := a.createTokenCommand()
	list := &cobra.Command{Use: "list", Short: "List the join tokens, without their secrets", Example: "  skegctl token list"}
	revoke := &cobra.Command{
		Use: "revoke ID", Short: "Make a join token admit no further node; the nodes that have joined stay", Example: "  skegctl token revoke 3f2a9c0d41b7",
	}
	return group("token", "Create, list and revoke join tokens", create.Example, create, a.clusterWide(list, a.listTokens), a.clusterWide(revoke, a.revokeToken))
}

func (a *app) createTokenCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "create",
		Short:   "Print a token with which one node, or many workers, can join",
		Example: "  skegctl token create --role controlplane --ttl 10m\n  skegctl token create --role worker --pool gpu --uses 200",
	}
	role := command.Flags().String("role", "", "the new node's `ROLE`: controlplane or worker")
	requireOneOf(command, "role")
	var pool nameFlag
	ttl, uses := durationFlag(time.Hour), usesFlag(1)
	command.Flags().Var(&ttl, "ttl", "how long the token is valid")
	command.Flags().Var(&pool, "pool", "the `POOL` that the workers join (default none)")
	command.Flags().Var(&uses, "uses", "how many workers can join, or "+unlimited)
	return a.clusterWide(command, func(ctx context.Context, _ []string) (err error) {
		var response *skegv1.CreateTokenResponse
		switch {
		case pool == "" && uses == 1:
			response, err = a.client.Cluster().CreateToken(ctx, &skegv1.CreateTokenRequest{Role: *role, Ttl: ttl.proto()})
		case config.Role(*role) != config.RoleWorker:
			return invalidf("--pool and --uses are for --role worker: a token for a control-plane node works once")
		default:
			response, err = a.client.Cluster().CreateWorkerToken(ctx, &skegv1.CreateWorkerTokenRequest{
				Pool: string(pool), Uses: max(int64(uses), 0), Unlimited: uses == records.UnlimitedUses, Ttl: ttl.proto(),
			})
		}
		if status.Code(err) == codes.Unimplemented {
			return errors.New("the cluster's skegd is too old for --pool and --uses; upgrade skegd on the control-plane nodes first")
		} else if err != nil {
			return err
		}
		if until := response.GetExpires().AsTime().Format(time.RFC3339); uses == 1 {
			a.screen.Say("This token works once, until %s. On the new machine, run: skegd join TOKEN", until)
		} else {
			a.screen.Say("Token %s admits %s workers, until %s. On each machine, run: skegd join --token-file FILE", response.GetId(), &uses, until)
		}
		return a.out.result(objectOf(response), "%s", response.GetToken())
	})
}

func (a *app) listTokens(ctx context.Context, _ []string) error {
	response, err := a.client.Cluster().ListTokens(ctx, &skegv1.ListTokensRequest{})
	if err != nil {
		return err
	}
	list := a.out.list("ID", "ROLE", "POOL", "USED", "USES", "EXPIRES", "STATE", "ISSUER")
	for _, t := range response.GetTokens() {
		uses := strconv.FormatInt(t.GetUses(), 10)
		if t.GetUnlimited() {
			uses = unlimited
		}
		list.add(objectOf(t), t.GetId(), t.GetRole(), cmp.Or(t.GetPool(), "-"), strconv.FormatInt(t.GetUsed(), 10), uses,
			t.GetExpires().AsTime().Format(time.RFC3339), t.GetState(), cmp.Or(t.GetIssuer(), "-"))
	}
	return list.flush()
}

// revokeToken also accepts a whole token, because that is what an operator has after a leak.
func (a *app) revokeToken(ctx context.Context, args []string) error {
	id := args[0]
	if whole, err := token.Parse(id); err == nil {
		id = whole.ID
	}
	response, err := a.client.Cluster().RevokeToken(ctx, &skegv1.RevokeTokenRequest{Id: id})
	if err != nil {
		return err
	}
	return a.out.result(objectOf(response.GetToken()), "Revoked %s, which had admitted %s.", id, count(int(response.GetToken().GetUsed()), "node"))
}

func (a *app) tokenIDs(ctx context.Context, _ []string) (ids []string) {
	response, _ := a.client.Cluster().ListTokens(ctx, &skegv1.ListTokensRequest{})
	for _, t := range response.GetTokens() {
		if t.GetState() == string(records.TokenValid) {
			ids = append(ids, cobra.CompletionWithDesc(t.GetId(), term.Line(fmt.Sprintf("%s, used %d", cmp.Or(t.GetPool(), t.GetRole()), t.GetUsed()))))
		}
	}
	return ids
}
