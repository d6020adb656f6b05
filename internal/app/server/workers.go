package server

import (
	"context"
	"net/netip"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

// worker returns the calling worker's member record. An unknown worker gets NotFound, because a worker that gets
// PermissionDenied leaves the cluster permanently.
func (s *server) worker(ctx context.Context) (records.Member, error) {
	state, err := s.Store.Current(ctx)
	if err != nil {
		return records.Member{}, err
	}
	from := callerOf(ctx)
	if member := state.Members[from.name]; member.Worker() && member.ID == from.memberID {
		return member, nil
	}
	return records.Member{}, status.Errorf(codes.NotFound, "the cluster has no worker %s; run `skegd reset`, and join again", from.name)
}

func (s *server) Follow(stream peerpb.PeerService_FollowServer) error {
	ctx, hangUp := context.WithCancel(stream.Context())
	defer hangUp()
	member, err := s.worker(ctx)
	if err != nil {
		return err
	}
	session, err := s.Relay.Open(ctx, member)
	if err != nil {
		return err
	}
	defer session.Close()
	go func() {
		defer hangUp()
		for message, err := stream.Recv(); err == nil; message, err = stream.Recv() {
			session.Receive(message.GetReport())
		}
	}()
	for {
		workerState, grants, err := session.Next()
		if err == nil {
			err = stream.Send(&peerpb.Assignment{Brief: workerState, Grants: grants, Address: member.Address.String()})
		}
		if err != nil {
			return err
		}
	}
}

func (s *server) Renew(ctx context.Context, request *peerpb.RenewRequest) (*peerpb.RenewResponse, error) {
	presented := authenticationOf(ctx).certificate
	if presented == nil {
		return nil, status.Error(codes.Unauthenticated, "a client certificate is required")
	}
	// The cached state is enough here, so that workers can still renew during a long loss of quorum.
	member, found := s.workerByKey(ctx)
	if !found {
		return nil, status.Error(codes.NotFound, "no worker of the cluster has this key; if this one was removed, run `skegd reset`, and join again")
	}
	callOf(ctx).addSubject("%s", member.Name)
	if claimed := request.GetAddress(); claimed != "" && claimed != member.Address.String() {
		address, err := parseAddress(claimed)
		if err != nil {
			return nil, err
		}
		callOf(ctx).addSubject("from %s to %s", member.Address, address)
		if member, err = s.Members.MoveWorker(ctx, member, address); err != nil {
			return nil, err
		}
	}
	if claimed := request.GetSecondaryAddress(); claimed != "" {
		address, err := parseAddress(claimed)
		if err != nil {
			return nil, err
		}
		if err := s.Members.CheckSecondaryAddress(ctx, member, address); err != nil {
			return nil, err
		}
	}
	node := pki.Node{Name: member.Name, Address: member.Address, ID: member.ID}
	issued, err := pki.SignWorker(s.Keyring.Keys().Signing(), node, presented.PublicKey, pki.Lifetime(&s.cachedState(ctx).Head.Config), time.Now())
	return &peerpb.RenewResponse{NodeCertificate: issued.Node, ProbeCertificate: issued.Probe, SecondaryAddress: request.GetSecondaryAddress()}, err
}

func parseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil {
		return address, invalid("the request is malformed")
	}
	return address, nil
}

func (s *server) KubeletToken(ctx context.Context, _ *peerpb.KubeletTokenRequest) (*peerpb.KubeletTokenResponse, error) {
	member, err := s.worker(ctx)
	if err != nil {
		return nil, err
	}
	// The token leads to a certificate from the new CA. Whoever has the old CA's key can make a worker's certificate, but not for its key.
	if holder, _ := s.workerByKey(ctx); holder.ID != member.ID {
		return nil, status.Error(codes.NotFound, "no worker of the cluster has this key")
	}
	token, expires, err := s.Kubelets.BootstrapToken(ctx, member.ID)
	return &peerpb.KubeletTokenResponse{Token: token, Expires: timestamppb.New(expires)}, err
}
