package server

import (
	"context"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/cluster/nodechange"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

func (s *server) GetNodeConfig(ctx context.Context, _ *skegv1.GetNodeConfigRequest) (*skegv1.Document, error) {
	return &skegv1.Document{Name: s.self.Name, Text: redactorOf(ctx).document(s.Document.Get().Text)}, nil
}

func (s *server) ChangeNode(ctx context.Context, request *skegv1.ChangeNodeRequest) (*skegv1.ChangeNodeResponse, error) {
	wanted := nodechange.Request{DryRun: request.GetDryRun(), NoWait: request.GetNoWait(), Pool: agreedPool(ctx)}
	if patch := request.GetPatch(); patch != nil {
		wanted.Patch = new(sourceOf(patch))
	}
	if apply := request.GetApply(); apply != nil {
		wanted.Apply = new(sourceOf(apply))
	}
	change := s.changer.Change
	if isPlanner(ctx) {
		change = s.planNodeRestricted
	}
	result, err := change(ctx, wanted)
	if err != nil {
		return nil, err
	}
	return &skegv1.ChangeNodeResponse{Changed: result.Changed, Diff: result.Diff, Steps: describeSteps(result.Steps), Failure: describeFailure(result.Failure)}, nil
}

// planNodeRestricted is a planner's dry run. It uses a changer of its own, so that a planner cannot hold the lock against an admin.
func (s *server) planNodeRestricted(ctx context.Context, request nodechange.Request) (nodechange.Result, error) {
	if request.Patch != nil {
		if err := vetPatch(*request.Patch); err != nil {
			return nodechange.Result{}, err
		}
	}
	request.DryRun = true
	result, err := s.newChanger().Change(ctx, request)
	if err != nil {
		return nodechange.Result{}, err
	}
	old, next := document[config.Node]{result.Old.Text, result.Old.Config}, document[config.Node]{result.New.Text, result.New.Config}
	result.Diff = maskedDiff(old, next, configdoc.MaskNode)
	return result, nil
}

func (s *server) newChanger() *nodechange.Changer {
	changer := &nodechange.Changer{Running: s.running, Document: s.Document, Status: nodeStatus{s}, Clients: s.Clients, CheckHost: setup.CheckSecondaryAddress}
	if s.ControlPlane != nil {
		changer.Store, changer.Keys = s.Store, s.Keyring.Keys
	}
	return changer
}

// nodeStatus implements nodechange.Status from the controllers' resources.
type nodeStatus struct{ server *server }

func (n nodeStatus) Connected(ctx context.Context) bool { return n.server.etcdConnected(ctx) }

func (n nodeStatus) CachedState(ctx context.Context) statedir.CachedState {
	return n.server.cachedState(ctx)
}

func (n nodeStatus) Service(ctx context.Context, name config.ComponentName) resources.ServiceSpec {
	service, _ := reconcile.Get[resources.ServiceSpec](ctx, n.server.State, name)
	return service
}

func (n nodeStatus) AwaitService(ctx context.Context, name config.ComponentName, done func(resources.ServiceSpec) bool) {
	awaitSpec(ctx, n.server.State, name, done)
}

func (n nodeStatus) AwaitProbation(ctx context.Context, name config.ComponentName, done func(probation.Record) bool) probation.Record {
	return awaitSpec(ctx, n.server.State, name, func(p unlisted.Probation) bool { return done(p.Record) }).Record
}
