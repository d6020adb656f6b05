package daemon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/membership"
	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/cluster/proof"
	handoverctrl "github.com/skeg-project/skeg/internal/controllers/handover"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/cri"
	"github.com/skeg-project/skeg/internal/node/executor/kubelet"
	"github.com/skeg-project/skeg/internal/node/handover"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	admitTimeout = 15 * time.Second
	// steadyFor is how long one of kubeadm's containers must run. skeg has no certificate with which to probe all of them, and
	// a component with wrong settings exits sooner.
	steadyFor     = 10 * time.Second
	steadyPolling = 500 * time.Millisecond
)

// settle reads an adopted node's journal, and makes the machine match it.
func (r *run) settle(ctx context.Context) (err error) {
	if r.journal, _, err = handover.JournalIn(r.Dir).Read(); err != nil {
		return err
	}
	// After a restart in the middle of its trial, the kubelet starts without waiting for vacate.
	if r.journal.Progress.Tries(config.ComponentKubelet, handover.Skeg) {
		if err := r.issueKubeletServing(); err != nil {
			return err
		}
	}
	machine := handover.Machine{Epoch: r.epoch(), Pods: podOptions(r.epoch(), r.node(), nil, r.Log), Unit: handover.KubeletUnit}
	return machine.Settle(ctx, r.journal)
}

// changingHands has the effects of a handover on this node.
type changingHands struct {
	*run
	clients *clients.Clients
	prover  *proof.Prover
	runtime *cri.Runtime
	// members is nil on a worker.
	members *membership.Manager
}

func (c changingHands) effects() handoverctrl.Effects {
	return handoverctrl.Effects{Admit: c.admit, Baseline: c.baseline, Vacate: c.vacate, Prove: c.prove, Reload: func() { c.end(errReload) }}
}

func (c changingHands) admit(ctx context.Context, trial handover.Trial) error {
	if trial.Component == config.ComponentKubelet && trial.Owner == handover.Skeg {
		if err := c.fetchKubelet(ctx); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, admitTimeout)
	defer cancel()
	// The cluster must first stop counting on the node. A first node that has never been whole is not counted.
	if trial.Owner == handover.Kubeadm && (c.journal.Joined || !c.seed.FirstNode) {
		cached, _ := c.Dir.LastCachedState(c.seed) // the seed's members will do
		reply, err := c.clients.GiveBack(ctx, cached.Members, peerpb.GiveBackRequest_STAGE_STEP_DOWN)
		if err != nil {
			return err
		}
		if reason := reply.GetWaiting() + strings.Join(reply.GetObstacles(), "; "); reason != "" {
			return errors.New(reason)
		}
	}
	if c.members == nil {
		return nil
	}
	if err := c.members.CheckHandover(ctx, trial.Component); err != nil {
		return err
	}
	if trial.Component == config.ComponentEtcd {
		c.moveEtcdLeader(ctx, trial)
	}
	return nil
}

// moveEtcdLeader has another member lead, and if it can, one that has changed hands already.
func (c changingHands) moveEtcdLeader(ctx context.Context, trial handover.Trial) {
	var later []string
	if trial.Owner == handover.Skeg {
		cached, _ := c.Dir.LastCachedState(c.seed) // the seed's members will do
		for _, address := range cached.Head.KubeadmsControlPlane(cached.Members) {
			later = append(later, staticpod.EtcdPeerPort.URL(address))
		}
	}
	if err := c.clients.Admin.HandOver(ctx, staticpod.EtcdPeerPort.URL(c.node().Address), later...); err != nil {
		c.Log.Warn("stopping etcd without handing its leadership over", zap.Error(err))
	}
}

// fetchKubelet keeps kubeadm's kubelet running until skeg has one to start. `skegd adopt` has fetched it already, but perhaps with
// variables that the service lacks.
func (c changingHands) fetchKubelet(ctx context.Context) error {
	const name = config.ComponentKubelet
	settings := c.seed.Settings[name]
	if record, found, _ := c.epoch().Pod(name).Read(); found {
		settings = record.Current.Settings
	}
	if _, err := c.binary(ctx, name, settings.Version); err != nil {
		return fmt.Errorf("%w; skegd.service reads its variables from /etc/default/skegd when it starts", err)
	}
	return nil
}

func (c changingHands) baseline(ctx context.Context, name config.ComponentName) probation.Baseline {
	return c.prover.Baseline(ctx, probation.Instance{Settings: c.seed.Settings[name], OverrideValues: c.node().Overrides.Component(name)})
}

// vacate has work only for the kubelet. A static pod makes room by replacing kubeadm's manifest.
func (c changingHands) vacate(ctx context.Context, name config.ComponentName) error {
	if name != config.ComponentKubelet {
		return nil
	}
	if err := c.issueKubeletServing(); err != nil {
		return err
	}
	return handover.KubeletUnit.Hold(ctx)
}

// issueKubeletServing gives a control-plane node's kubelet its certificate. Only members' requests for one are approved, and the
// first node is no member until its kubelet works.
func (r *run) issueKubeletServing() error {
	node := r.node()
	if node.Role == config.RoleWorker {
		return nil
	}
	identity := pki.Node{Name: node.Name, Address: node.Address}
	return pki.EnsureKubeletServing(r.Dir.PKI(), r.keyring.Keys().Signing().Kubernetes, &r.cached.Head.Config, identity, time.Now())
}

func (c changingHands) prove(ctx context.Context, trial handover.Trial, terms config.Rollout) error {
	// The old instance's shutdown delay does not count against the new one.
	ctx, cancel := context.WithTimeout(ctx, terms.StepTimeout.Std()+c.cached.Head.Config.APIServer.ShutdownDelay.Std())
	defer cancel()
	switch isKubelet := trial.Component == config.ComponentKubelet; {
	case isKubelet && trial.Owner == handover.Kubeadm:
		return c.prover.Kubelet(ctx, c.journal.Original.Kubelet.Kubeconfig)
	case isKubelet:
		if err := c.prover.Kubelet(ctx, pki.KubeletKubeconfig.Path(c.Dir.PKI())); err != nil {
			return err
		}
		return proof.Await(ctx, steadyPolling, func(ctx context.Context) error {
			return c.clients.VerifyKubelet(ctx, c.node().Address, c.cached.Head.Config.Kubelet.Config)
		})
	case trial.Owner == handover.Kubeadm:
		return c.proveKubeadms(ctx, trial)
	default:
		return nil
	}
}

// proveKubeadms waits until one container from kubeadm's manifest has kept running, and the component has passed its proof meanwhile.
func (c changingHands) proveKubeadms(ctx context.Context, trial handover.Trial) error {
	var container string
	var since time.Time
	var proven bool
	return proof.Await(ctx, steadyPolling, func(ctx context.Context) error {
		running, err := kubelet.Foreign(ctx, podOptions(c.epoch(), c.node(), c.runtime, c.Log), string(trial.Component))
		if err != nil {
			return err
		}
		if running != container {
			container, since, proven = running, time.Now(), trial.Baseline == nil
		}
		switch {
		case running == "":
			return fmt.Errorf("no container runs from %s; see its log in /var/log/pods", c.journal.Manifests[trial.Component].Path)
		case !proven:
			if err := c.prover.Prove(ctx, trial.Component, *trial.Baseline); err != nil {
				return err
			}
			proven = true
		case time.Since(since) >= steadyFor:
			return nil
		}
		return errors.New("its container keeps exiting; see its log in /var/log/pods")
	})
}
