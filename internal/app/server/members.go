package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/configdoc"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/pki"
	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/internal/rollout"
	"github.com/skeg-project/skeg/internal/statedir"
	"github.com/skeg-project/skeg/internal/staticpod"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/internal/token"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	defaultTokenTTL = time.Hour
	maxTokenTTL     = 30 * 24 * time.Hour
	removeTimeout   = time.Minute
)

var idPattern = regexp.MustCompile(`^[\w-]{1,64}$`)

func (s *server) CreateToken(ctx context.Context, request *skegv1.CreateTokenRequest) (*skegv1.CreateTokenResponse, error) {
	if config.Role(request.GetRole()) != config.RoleControlPlane {
		return nil, invalid("this release admits only the role %s, not %q", config.RoleControlPlane, request.GetRole())
	}
	ttl := cmp.Or(request.GetTtl().AsDuration(), defaultTokenTTL)
	if ttl < 0 || ttl > maxTokenTTL {
		return nil, invalid("a token's lifetime must be positive and at most %s", maxTokenTTL)
	}
	view, err := s.Store.Current(ctx)
	if err != nil {
		return nil, err
	}
	ca, err := s.Seed.Roots.API.Certificate()
	if err != nil {
		return nil, err
	}
	endpoints := []netip.AddrPort{netip.AddrPortFrom(s.self.Address, skegv1.Port)}
	for _, member := range view.SortedMembers() {
		if member.Voter && member.Name != s.self.Name {
			endpoints = append(endpoints, netip.AddrPortFrom(member.Address, skegv1.Port))
		}
	}
	issued, expires := token.New(pki.Fingerprint(ca), endpoints), time.Now().Add(ttl)
	err = s.Store.PutToken(ctx, issued.ID, store.Token{Hash: token.Hash(issued.Secret), Role: config.RoleControlPlane, Expires: expires})
	return &skegv1.CreateTokenResponse{Token: issued.Encode(), Expires: timestamppb.New(expires)}, err
}

func (s *server) Join(ctx context.Context, request *skegv1.JoinRequest) (*skegv1.Welcome, error) {
	if !idPattern.MatchString(request.GetTokenId()) || !idPattern.MatchString(request.GetNodeId()) {
		return nil, invalid("the request is malformed")
	}
	for {
		// The token comes first: nothing else is read for a stranger.
		ticket, err := s.Store.CheckToken(ctx, request.GetTokenId(), token.Hash(request.GetTokenSecret()), request.GetNodeId(), time.Now())
		if err != nil {
			return nil, err
		}
		view, err := s.Store.Current(ctx)
		if err != nil {
			return nil, err
		}
		member, supplanted, err := s.vet(view, request)
		if err != nil {
			return nil, err
		}
		if err := s.Store.Admit(ctx, view, ticket, member, supplanted); errors.Is(err, store.ErrStale) {
			continue
		} else if err != nil {
			return nil, err
		}
		s.Log.Info("admitted a node", zap.String("node", member.Name), zap.Stringer("address", member.Address))
		return s.welcome(ctx)
	}
}

// vet checks a node that wants to join. It returns the abandoned joins whose name or address the node takes over.
func (s *server) vet(view *store.View, request *skegv1.JoinRequest) (member store.Member, supplanted []store.Member, err error) {
	document, err := setup.ReadNode(&configdoc.Source{Name: "its Node document", Text: request.GetNode()}, &view.Head.Config)
	if err != nil {
		return member, nil, err
	}
	node := document.Config
	member = store.Member{ID: request.GetNodeId(), Name: node.Name, Address: node.Address, Role: node.Role}
	switch {
	case view.Removed[member.ID] != "":
		return member, nil, invalid("it has been removed; join from an empty state directory")
	case node.Address.IsLoopback() != s.self.Address.IsLoopback():
		return member, nil, invalid("%s and %s at %s could not reach each other: one is a loopback address", node.Address, s.self.Name, s.self.Address)
	case node.Balancer.Address != s.self.Balancer.Address:
		return member, nil, invalid("balancer.address must be %s, as on the other nodes", s.self.Balancer.Address)
	}
	others := view.SortedMembers()
	if _, recorded := view.Members[s.self.Name]; !recorded {
		others = append(others, store.Member{Name: s.self.Name, Address: s.self.Address, Voter: true})
	}
	for _, other := range others {
		switch {
		case other.ID == member.ID && other.Name == member.Name && !other.Voter:
		case other.ID != member.ID && other.Name != member.Name && other.Address != member.Address:
		case other.ID == member.ID || other.Voter || view.Holders[store.Presence(other.Name)] != "":
			return member, nil, invalid("the cluster already has %s at %s; choose another name and address, or run `skegctl node remove %s` first",
				other.Name, other.Address, other.Name)
		default:
			supplanted = append(supplanted, other)
		}
	}
	return member, supplanted, nil
}

func (s *server) Standing(ctx context.Context, request *skegv1.StandingRequest) (*skegv1.StandingResponse, error) {
	from := callerOf(ctx)
	if request.GetEpoch() >= s.Seed.Epoch || s.known(ctx).Members[from.name].ID != from.memberID {
		return &skegv1.StandingResponse{}, nil
	}
	welcome, err := s.welcome(ctx)
	return &skegv1.StandingResponse{Welcome: welcome}, err
}

// welcome starts a node on what this one has seen work, which is within the skew rules even halfway through an upgrade.
func (s *server) welcome(ctx context.Context) (*skegv1.Welcome, error) {
	seed := s.Seed
	seed.Known, seed.Settings = s.known(ctx), maps.Clone(seed.Settings)
	seed.Known.Members = maps.Clone(seed.Known.Members)
	seed.Known.Members[s.self.Name] = store.Member{ID: s.Seed.MemberID, Name: s.self.Name, Address: s.self.Address, Role: s.self.Role, Voter: true}
	for _, name := range plan.Components {
		if record, ok := reconcile.Get[unlisted.Probation](ctx, s.State, name); ok {
			seed.Settings[name] = cmp.Or(record.LastGood, &record.Current).Settings
		}
	}
	encoded, err := statedir.Encode(seed)
	return &skegv1.Welcome{Seed: encoded}, err
}

func (s *server) RemoveNode(ctx context.Context, request *skegv1.RemoveNodeRequest) (*skegv1.RemoveNodeResponse, error) {
	view, err := s.Store.Current(ctx)
	if err != nil {
		return nil, err
	}
	member, err := findMember(view.Members, request.GetNode())
	if err != nil {
		return nil, err
	}
	for _, instance := range rollout.Instances(view, rollout.Survey{}) {
		if instance.Online && instance.Busy && instance.Node != member.Name {
			return nil, notNow(fmt.Errorf("%s on %s is restarting; run `skegctl rollout pause`, or try again when it is done", instance.Component, instance.Node))
		}
	}
	// Once begun it is carried through: half a removal leaves a node that is in the cluster and not in etcd.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	if err := s.Clients.Admin.Remove(ctx, staticpod.EtcdPeerPort.URL(member.Address)); err != nil {
		return nil, err
	}
	if err := s.Store.Remove(ctx, member); err != nil {
		return nil, status.Errorf(codes.Aborted, "%s has left etcd, but its records remain; run the command again: %v", member.Name, err)
	}
	s.Log.Info("removed a node", zap.String("node", member.Name), zap.String("by", callerOf(ctx).name))
	return &skegv1.RemoveNodeResponse{}, nil
}
