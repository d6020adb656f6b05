package rollout_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/addons/builtin"
	"github.com/skeg-project/skeg/internal/cluster/plan"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// The checks look at what the nodes really run, not at what they have reported.

var clients = []config.ComponentName{manager, scheduler}

func (c *cluster) holds(invariant string, ok bool, format string, args ...any) {
	if !ok {
		c.t.Helper()
		c.t.Fatalf("%s: %s", invariant, fmt.Sprintf(format, args...))
	}
}

// checkSkew checks the version skew rules that must hold at every moment.
func (c *cluster) checkSkew() {
	for _, n := range c.nodes {
		server := n.processes[apiServer].release()
		c.holds("version-skew", server.Effective() <= c.state.MinorFloor, "the API server on %s is %s, above the floor", n.name, server)
		for _, other := range c.nodes {
			peer := other.processes[apiServer].release()
			c.holds("version-skew", peer.Version.Minor-server.Version.Minor <= 1 && peer.Effective()-server.Effective() <= 1,
				"API servers are %s and %s", server, peer)
			for _, name := range clients {
				client := other.processes[name].release()
				c.holds("version-skew", client.Effective() <= server.Effective() && server.Effective()-client.Effective() <= 1,
					"%s on %s is %s, and the API server on %s is %s", name, other.name, client, n.name, server)
			}
		}
	}
}

func (c *cluster) checkDecision(d records.Decision) {
	granted := c.count(func(n *node) bool {
		return slices.ContainsFunc(component.ControlPlane, func(name config.ComponentName) bool {
			return d.Grants[records.Slot{Node: n.name, Component: name}].Serial != 0
		})
	})
	c.holds("one-at-a-time", granted <= 1, "%d control-plane nodes get a grant at once", granted)
	c.checkNodeUpdates(d)
	c.checkRotation(d)
	c.checkSoak(d)
	c.checkRewrite(d)
	c.holds("version-skew", d.MinorFloor == 0 || d.MinorFloor > c.state.MinorFloor, "the floor goes from %s to %s", c.state.MinorFloor, d.MinorFloor)
	if d.Revision != nil {
		wanted := d.Revision.Config.Kubernetes.Version
		c.holds("version-skew", versions.MinorOf(wanted) >= c.state.MinorFloor, "revision %d asks for %s, below the floor", d.Revision.Number, wanted)
	}
	before, rendered := c.revisions[c.state.Baseline.BuiltinsRevision]
	if d.Baseline == nil || !rendered {
		return
	}
	proxy := c.revisions[d.Baseline.BuiltinsRevision].SettledVersion()
	c.holds("version-skew", strings.Contains(d.Baseline.Builtins[builtin.Proxy], "kube-proxy:v"+proxy.String()), "kube-proxy is not %s", proxy)
	if proxy.Compare(before.SettledVersion()) <= 0 {
		return
	}
	for _, n := range c.nodes {
		for _, name := range []config.ComponentName{apiServer, manager, scheduler} {
			release := n.processes[name].release()
			c.holds("version-skew", release == component.Release{Version: proxy}, "kube-proxy moves to %s while %s on %s is %s", proxy, name, n.name, release)
		}
	}
}

func (c *cluster) checkStep(step plan.Step) {
	c.logf("grant %s on %s: %s", step.Component, step.Node, step.Change())
	c.holds("smallest-restart", step.From != step.To, "%s on %s is granted what it runs", step.Component, step.Node)
	if c.state.Members[step.Node].Worker() {
		c.checkWorkerStep(step)
		return
	}
	c.checkWindow(step.Node, step.Component)
	c.checkChecks(step.Node, step.Component)
	c.checkBinaries(step)
	c.checkAvailability(step)
}

func (c *cluster) checkBinaries(step plan.Step) {
	if step.Component == apiServer {
		c.holds("version-skew", step.To.Effective() >= c.state.MinorFloor, "an API server goes to %s, below the floor", step.To)
		c.holds("snapshot-first", step.To.Effective() == c.state.MinorFloor || c.state.Rollouts[c.state.Head.Number].Snapshot != "", "the floor rises with no snapshot")
	}
	if step.To.Version.Minor == step.From.Version.Minor {
		return // Kubernetes has no rule for patch releases
	}
	for _, n := range c.nodes {
		if step.Component != apiServer {
			server := n.processes[apiServer].release()
			c.holds("version-skew", step.To.Version.Minor <= server.Version.Minor, "%s goes to %s while an API server is %s", step.Component, step.To, server)
			continue
		}
		for _, name := range clients {
			// With no API server working, one has to go back before its clients can.
			client := n.processes[name].release()
			c.holds("version-skew", client.Version.Minor <= step.To.Version.Minor || !c.reportedServing(), "an API server goes to %s while %s is %s", step.To, name, client)
		}
	}
}

// reportedServing reports whether an API server works, and has said so.
func (c *cluster) reportedServing() bool {
	return c.count(func(n *node) bool {
		return n.processes[apiServer].ready && c.state.Reports[n.name].Components[apiServer].Healthy
	}) > 0
}

func (c *cluster) checkAvailability(step plan.Step) {
	self, name := c.node(step.Node), step.Component
	if name == etcd && self.runs(etcd) && len(c.nodes) > 1 {
		others := c.count(func(n *node) bool { return n != self && n.runs(etcd) })
		c.holds("one-at-a-time", others >= c.quorum(), "etcd on %s is restarted, which leaves %d of %d", self.name, others, len(c.nodes))
	}
	if !self.processes[name].ready || !c.state.Reports[self.name].Components[name].Healthy || len(c.nodes) == 1 {
		return
	}
	c.holds("one-at-a-time", c.count(func(n *node) bool { return n != self && n.processes[name].ready }) > 0, "the last %s is restarted", name)
	for _, n := range c.nodes {
		if c.down(n) {
			c.holds("one-at-a-time", slices.Contains(clients, name) && !step.ChangesRelease(), "%s on %s is restarted while %s is down", name, self.name, n.name)
			continue
		}
		p := n.processes[name]
		pending := c.state.Grants[records.Slot{Node: n.name, Component: name}].Serial != p.record.Grant
		c.holds("one-at-a-time", p.ready && p.record.Trial == nil && !pending, "%s on %s is restarted while the one on %s is not in service", name, self.name, n.name)
	}
}

func (c *cluster) down(n *node) bool {
	return !c.state.Online[n.name] || !slices.ContainsFunc(component.ControlPlane[1:], func(name config.ComponentName) bool { return n.processes[name].ready })
}

// checkEnd checks what must hold once all nodes are up and the cluster has settled.
func (c *cluster) checkEnd() {
	c.t.Helper()
	r, head := c.rollout(), c.state.Head
	switch r.Phase {
	case resources.PhaseComplete:
		c.holds("ends-somewhere", c.state.Baseline.Revision == head.Number && c.state.Baseline.BuiltinsRevision == head.Number && len(head.RemainingVersions) == 0,
			"revision %d is complete, but the baseline is %d and %v are to come", head.Number, c.state.Baseline.Revision, head.RemainingVersions)
		for _, n := range c.all() {
			c.holds("ends-somewhere", !n.cordoned, "revision %d is complete, and %s is cordoned", head.Number, n.name)
			for _, request := range head.Reboots {
				c.holds("success-is-true", request.Pool != "" || !request.Covers(c.state.Members[n.name]) || n.machine.served >= request.Number,
					"revision %d is complete, and %s has not rebooted", head.Number, n.name)
			}
			for name, p := range n.processes {
				c.holds("ends-somewhere", p.shape() == head.ForPool(c.state.Members[n.name].Pool).Settings(name).Shape(), "revision %d is complete, but not for %s on %s", head.Number, name, n.name)
			}
		}
	case resources.PhaseFailed, resources.PhasePaused:
		c.holds("ends-somewhere", strings.Contains(r.Reason, "`skegctl rollout resume`"), "%q does not say what to do", r.Reason)
	default:
		stuck := c.count(func(n *node) bool {
			return slices.ContainsFunc(component.ControlPlane, func(name config.ComponentName) bool {
				has, wanted := n.processes[name].shape(), head.Settings(name).Shape()
				return n.processes[name].behaviour() != works && has.Inputs == wanted.Inputs && has.Version == wanted.Version
			})
		})
		needsPerson := (stuck > 0 && strings.Contains(r.Reason, "is not healthy")) || (len(c.nodes) == 2 && strings.Contains(r.Reason, "no spare member"))
		needsPerson = needsPerson || (r.ReasonCode == resources.ReasonPoolPaused && len(rollout.PausedPools(c.state, head)) > 0)
		c.holds("ends-somewhere", (r.Phase == resources.PhaseWaiting && needsPerson) || c.cannotUncordon(), "the rollout stays %s: %s", r.Phase, r.Reason)
	}
	for number, old := range c.state.Rollouts {
		c.holds("ends-somewhere", number == head.Number || slices.Contains([]resources.Phase{
			resources.PhaseComplete, resources.PhaseSuperseded, resources.PhaseRolledBack, resources.PhaseFailed,
		}, old.Phase), "rollout %d stays %s", number, old.Phase)
	}
	c.now = c.now.AddDate(0, 0, 1)
	outcome := c.decide()
	c.holds("smallest-restart", outcome.Empty(), "an idle cluster writes %+v", outcome.Decision)
}
