package setup

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/change"
	"github.com/skeg-project/skeg/internal/configdoc"
	"github.com/skeg-project/skeg/internal/statedir"
	"github.com/skeg-project/skeg/internal/token"
)

const joinTimeout = 15 * time.Second

// Join asks a cluster to admit this machine, and writes the node into dir. document may be nil.
// The node takes its place in etcd when it first runs, so a join that goes no further harms nothing.
func Join(ctx context.Context, dir statedir.Dir, text string, document *configdoc.Source) error {
	ticket, err := token.Parse(text)
	if err != nil {
		return &change.Refusal{Reason: err.Error()}
	}
	node, err := ReadNode(document, nil)
	if err != nil {
		return err
	}
	release, err := Claim(dir, &node.Config)
	if err != nil {
		return err
	}
	defer release()

	id, begun, err := dir.JoinID().Read()
	if err == nil && !begun {
		id = NewID()
		err = dir.JoinID().Write(id)
	}
	if err != nil {
		return err
	}
	request := &skegv1.JoinRequest{TokenId: ticket.ID, TokenSecret: ticket.Secret, NodeId: id, Node: []byte(node.Text)}
	var failures []error
	for _, endpoint := range ticket.Endpoints {
		seed, err := askToJoin(ctx, ticket, endpoint, request)
		switch status.Code(err) {
		case codes.OK:
			if err := dir.Node().Write(node); err != nil {
				return err
			}
			return Adopt(dir, seed, id)
		case codes.InvalidArgument, codes.PermissionDenied:
			return &change.Refusal{Reason: "the cluster refuses this node: " + status.Convert(err).Message()}
		default:
			failures = append(failures, fmt.Errorf("%s: %s", endpoint, status.Convert(err).Message()))
		}
	}
	return fmt.Errorf("no node of the cluster could admit this one; the same command can be run again:\n%w", errors.Join(failures...))
}

func askToJoin(ctx context.Context, ticket token.Token, endpoint netip.AddrPort, request *skegv1.JoinRequest) (statedir.Seed, error) {
	conn, err := grpc.NewClient("passthrough:///"+endpoint.String(), grpc.WithNoProxy(), grpc.WithTransportCredentials(credentials.NewTLS(ticket.TLS())))
	if err != nil {
		return statedir.Seed{}, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, joinTimeout)
	defer cancel()
	welcome, err := skegv1.NewPeerServiceClient(conn).Join(ctx, request, grpc.MaxCallRecvMsgSize(skegv1.MaxResponse))
	if err != nil {
		return statedir.Seed{}, err
	}
	seed, err := statedir.Decode[statedir.Seed](welcome.GetSeed())
	if err != nil {
		return seed, fmt.Errorf("reading its answer: %w", err)
	}
	return seed, seed.Roots.Validate()
}

// Adopt makes a seed that another node sent this node's own.
func Adopt(dir statedir.Dir, seed statedir.Seed, memberID string) error {
	seed.MemberID, seed.Founder, seed.Created = memberID, false, time.Now().UTC()
	return dir.Seed().Write(seed)
}
