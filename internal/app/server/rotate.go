package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

// proposeTimeout bounds the push of new keys to the control-plane nodes.
const proposeTimeout = 15 * time.Second

func (s *server) PrepareKeys(ctx context.Context, request *skegv1.PrepareKeysRequest) (*skegv1.PrepareKeysResponse, error) {
	state, err := s.Store.Current(ctx)
	if err != nil {
		return nil, err
	}
	edit, set, err := s.draftRotation(state, &skegv1.Rotate{Scope: request.GetScope(), Origin: request.GetOrigin()})
	if err != nil {
		return nil, err
	}
	// Whatever would refuse the rotation refuses now, before any node has its keys.
	if _, err := s.Drafter.Draft(ctx, state, change.Request{Edit: edit, SkipPreflight: true, Keys: s.Keyring.Keys().Sets[0]}); err != nil {
		return nil, err
	}
	own := callerOf(ctx).credential
	wanted := credential.Request{
		Name: own.Name, Role: own.Role, Lifetime: min(time.Until(own.Expires), credential.MaxLifetime), PublicKey: request.GetPublicKey(),
	}
	if err := wanted.Check(); err != nil && edit.Scope.Covers(pki.ScopeCA) {
		return nil, invalid("%v", err)
	}
	callOf(ctx).addSubject("%s as %s", edit.Scope, set.ID)
	if err := s.proposeKeys(ctx, state, set); err != nil {
		return nil, err
	}
	response := &skegv1.PrepareKeysResponse{KeysId: set.ID}
	if edit.Scope.Covers(pki.ScopeCA) {
		response.OldCa, response.NewCa = []byte(edit.From.CAs[pki.SkegCA]), []byte(edit.To.CAs[pki.SkegCA])
		response.Certificate, err = s.issue(ctx, set.Roots, wanted)
	}
	return response, err
}

// draftRotation returns the edit that begins a rotation, and its keys. It makes new keys unless the request names some.
func (s *server) draftRotation(state *records.ClusterState, request *skegv1.Rotate) (edit change.Rotate, set pki.KeySet, err error) {
	scope := pki.Scope(request.GetScope())
	if !slices.Contains(pki.Scopes, scope) {
		return edit, set, invalid("a rotation is of all, ca, service-account-key or encryption-key, not %q", request.GetScope())
	}
	if err := rollout.CheckRotation(state, scope); err != nil {
		return edit, set, failedPrecondition(fmt.Errorf("no rotation can begin, since %w", err))
	}
	present, found := s.Keyring.Keys().Sets[0], false
	if request.GetKeysId() == "" {
		set, err = s.newKeys(state, present, scope, request.GetOrigin())
	} else if request.GetOrigin() != nil {
		err = invalid("a request names either prepared keys or their origin")
	} else if set, found = s.Keyring.Proposed(request.GetKeysId(), state.Head.Number); !found || set.Scope != scope {
		err = failedPrecondition(errors.New("no rotation has begun, since these keys were not prepared for this scope at the newest revision; try again"))
	}
	return change.Rotate{Scope: scope, Hold: request.GetHold(), Uncrossed: set.Uncrossed(), From: present.Public(), To: set.Public()}, set, err
}

// rotationEdit returns the edit for a request to rotate. It pushes the keys again, since a node may have joined.
func (s *server) rotationEdit(ctx context.Context, state *records.ClusterState, request *skegv1.ChangeRequest) (change.Edit, error) {
	edit, set, err := s.draftRotation(state, request.GetRotate())
	switch {
	case err != nil || request.GetDryRun():
		return edit, err
	case request.GetRotate().GetKeysId() == "":
		return nil, invalid("the request names no keys; call PrepareKeys first")
	default:
		return edit, s.proposeKeys(ctx, state, set)
	}
}

// proposeKeys returns once every control-plane node has a set of keys on its disk.
func (s *server) proposeKeys(ctx context.Context, state *records.ClusterState, set pki.KeySet) error {
	encoded, err := statedir.Encode(set)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, proposeTimeout)
	defer cancel()
	for _, member := range state.ControlPlane() {
		if member.Name == s.self.Name {
			err = s.Keyring.Propose(set)
		} else {
			err = s.Clients.ProposeKeys(ctx, member, encoded)
		}
		if err != nil {
			return failedPrecondition(fmt.Errorf("no rotation has begun, since %s has not stored the new keys: %s", member.Name, status.Convert(err).Message()))
		}
	}
	return nil
}

func (s *server) ProposeKeys(ctx context.Context, request *peerpb.ProposeKeysRequest) (*peerpb.ProposeKeysResponse, error) {
	set, err := statedir.Decode[pki.KeySet](request.GetKeys())
	if err != nil {
		return nil, invalid("the request is malformed")
	}
	state, err := s.Store.Current(ctx)
	if err != nil {
		return nil, err
	}
	if set.ProposedAt != state.Head.Number || state.Head.Rotation.Active() {
		return nil, failedPrecondition(errors.New("the configuration has changed meanwhile; try again"))
	}
	callOf(ctx).addSubject("%s as %s", set.Scope, set.ID)
	return &peerpb.ProposeKeysResponse{}, s.Keyring.Propose(set)
}

func describeRotation(r *resources.Rotation) *skegv1.Rotation {
	if r == nil {
		return nil
	}
	message := &skegv1.Rotation{Scope: r.Scope, Phase: r.Phase, Aborted: r.Aborted, Summary: rollout.DescribeRotation(*r)}
	message.Dependents = describeDependents(r.Dependents)
	return message
}

// restsAtHold reports whether a rollout that holds before retiring keys has done all that a command asked for. That is so for a
// rotation with --hold, and for a change that was made during the phase.
func restsAtHold(cluster *records.ClusterState, r resources.RolloutSpec, request *skegv1.AwaitRequest) bool {
	if r.Hold == nil || !r.Hold.Keys || !request.GetTolerateDownNodes() {
		return false
	}
	return r.ReasonCode == resources.ReasonKeysHeld || request.GetRevision() > cluster.Head.Rotation.Since
}
