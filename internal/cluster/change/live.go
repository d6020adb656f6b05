package change

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/migration"
	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/pkg/config"
)

const listTimeout = 10 * time.Second

// checkPodRanges refuses pod subnets that leave out a Node's range. The controller manager would exit as soon as it led.
func (d *Drafter) checkPodRanges(ctx context.Context, r *report, old, next []config.Subnet) {
	if slices.Equal(old, next) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	nodes, err := d.Nodes(ctx)
	if err != nil {
		r.warnings = append(r.warnings, fmt.Sprintf("network.podSubnets was not checked against the Nodes' ranges: %v", err))
	}
	var outside []string
	for _, node := range nodes {
		if slices.ContainsFunc(node.Spec.PodCIDRs, func(text string) bool { return !covered(text, next) }) {
			outside = append(outside, node.Name)
		}
	}
	if len(outside) > 0 {
		r.findings = append(r.findings, fmt.Sprintf("network.podSubnets: it leaves out the pod range of %s; "+
			"a Node's range cannot change, so choose subnets that contain the present ones", preflight.Nodes(outside)))
	}
}

// checkKeyspace refuses a change of the API servers' --etcd-prefix. The step's proof would catch it too, but too late: a kubelet
// that reached the changed server meanwhile would have stopped its pods.
func (d *Drafter) checkKeyspace(r *report, old, next *config.Cluster) {
	if migration.Root(old) != migration.Root(next) {
		r.findings = append(r.findings, fmt.Sprintf("apiServer.extraArgs.etcd-prefix: the cluster's objects are below %q, and the API servers would no longer see them", d.quote(migration.Root(old))))
	}
}

func covered(podRange string, subnets []config.Subnet) bool {
	prefix, _ := netip.ParsePrefix(podRange) // the API server has validated it
	return slices.ContainsFunc(subnets, func(s config.Subnet) bool { return s.Contains(prefix.Addr()) && s.Bits() <= prefix.Bits() })
}

// idleImages warns of each new image that a node will not use, because the node runs its components as processes. That is not an
// error, since one configuration serves nodes with and without a kubelet.
func idleImages(state *records.ClusterState, next *config.Cluster) (warnings []string) {
	var processes []string
	for _, member := range state.ControlPlane() {
		if !member.Kubelet {
			processes = append(processes, member.Name)
		}
	}
	for _, name := range component.ControlPlane {
		image := next.Component(name).Image
		if len(processes) > 0 && !staticpod.AlwaysProcess(name) && image != "" && image != state.Head.Config.Component(name).Image {
			warnings = append(warnings, fmt.Sprintf("the image of %s has no effect on %s: the process executor runs no image", name, preflight.Nodes(processes)))
		}
	}
	return warnings
}
