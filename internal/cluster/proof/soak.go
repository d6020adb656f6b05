package proof

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Soak repeats the proofs of an upgrade that soaks: those of the API servers on these nodes, the controller manager and the
// scheduler. It returns the flaws that are still excused, or the first failure.
//
// A check is excused if it has failed in every pass, since the upgrade's own steps have only just passed when the first one runs. A
// policy that refuses canaries is excused too, because it may be installed at any time.
func (p *Prover) Soak(ctx context.Context, state *records.ClusterState, nodes []string) ([]records.Flaw, *resources.Failure) {
	// Objects of its own keep a pass that is cancelled from deleting the canary of a step on this node.
	own := *p
	own.id += "-soak"
	pass := soakPass{prover: &own, soak: state.Baseline.Soak, timeout: state.Head.Config.Rollout.StepTimeout.Std()}

	var uid types.UID
	baseline := pass.observe(ctx, config.ComponentAPIServer, own.serverChecks(own.balanced, &uid))
	for _, node := range nodes {
		connect := p.serverAt(staticpod.APIServerPort.URL(state.Members[node].Address))
		if _, err := retryChecks(ctx, own.serverChecks(connect, &uid), baseline); err != nil {
			return nil, &resources.Failure{Node: node, Component: config.ComponentAPIServer, Reason: "its proof failed during the soak: " + err.Error()}
		}
	}
	for _, name := range []config.ComponentName{config.ComponentControllerManager, config.ComponentScheduler} {
		if err := pass.proveElected(ctx, name); err != nil {
			return nil, &resources.Failure{Reason: fmt.Sprintf("the proof of %s failed during the soak: %v", name, err)}
		}
	}
	return pass.flaws, nil
}

type soakPass struct {
	prover  *Prover
	soak    records.Soak
	timeout time.Duration
	// flaws are those to excuse in the next pass.
	flaws []records.Flaw
}

// observe runs a component's checks once, and returns the failures to excuse.
func (s *soakPass) observe(ctx context.Context, name config.ComponentName, checks []check) (baseline probation.Baseline) {
	for _, f := range run(ctx, checks) {
		flaw := records.Flaw{Component: name, Check: string(f.Check), Refused: f.Refused}
		byPolicy := f.Refused && (f.Check == checkPod || f.Check == checkDeployment)
		lasting := !s.soak.Proven || slices.Contains(s.soak.Flaws, flaw)
		if lasting {
			s.flaws = append(s.flaws, flaw)
		}
		if lasting || byPolicy {
			baseline.Flaws = append(baseline.Flaws, f.Flaw)
		}
	}
	return baseline
}

func (s *soakPass) proveElected(ctx context.Context, name config.ComponentName) error {
	tryCanary := !s.soak.Proven || slices.ContainsFunc(s.soak.Flaws, func(f records.Flaw) bool { return f.Component == name && f.Check == string(checkCanary) })
	baseline := s.observe(ctx, name, s.prover.electedChecks(name, tryCanary))
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	err := s.prover.proveElected(ctx, name, baseline)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("no instance has shown within %s that it works", s.timeout)
	}
	return err
}
