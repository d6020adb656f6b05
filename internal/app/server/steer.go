package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/model/records"
)

func (s *server) Steer(ctx context.Context, request *skegv1.SteerRequest) (*skegv1.SteerResponse, error) {
	for {
		state, err := s.Store.Current(ctx)
		if err != nil {
			return nil, err
		}
		var decision records.Decision
		switch request.GetAction() {
		case skegv1.SteerAction_STEER_ACTION_PAUSE:
			decision, err = rollout.Pause(state, callerOf(ctx).name, time.Now().UTC())
		case skegv1.SteerAction_STEER_ACTION_RESUME:
			decision, err = rollout.Resume(state, time.Now().UTC())
		case skegv1.SteerAction_STEER_ACTION_PROCEED:
			decision, err = rollout.Proceed(state, time.Now().UTC())
		default:
			return nil, invalid("the request names no action")
		}
		if err != nil {
			return nil, failedPrecondition(err)
		}
		if !decision.Empty() {
			err = s.Store.CommitOperatorDecision(ctx, state, decision)
		}
		if !errors.Is(err, store.ErrStale) {
			return &skegv1.SteerResponse{Revision: state.Head.Number}, err
		}
	}
}

func (s *server) abort(ctx context.Context, state *records.ClusterState, request *skegv1.ChangeRequest) (*skegv1.ChangeResponse, error) {
	good, err := s.Store.Revision(ctx, state.Baseline.Revision)
	if err != nil {
		return nil, err
	}
	decision, err := rollout.Abort(state, good, callerOf(ctx).name, time.Now().UTC())
	if err != nil {
		return nil, failedPrecondition(err)
	}
	draft := change.Draft{Revision: decision.Revision, Addons: change.Touched(state.Head, decision.Revision)}
	if decision.Revision.Soaks() {
		draft.Warnings = []string{fmt.Sprintf("this undoes only what came after revision %d, and Kubernetes %s goes on soaking; a second abort undoes the upgrade",
			good.Number, state.Baseline.Soak.Version)}
	}
	response := describeDraft(state, draft)
	if request.GetDryRun() {
		return response, s.preview(ctx, state, draft, nil, response)
	}
	decision.Revision.RequestID, decision.Revision.Message, response.Revision = request.GetRequestId(), request.GetMessage(), decision.Revision.Number
	return response, s.Store.CommitOperatorDecision(ctx, state, decision)
}
