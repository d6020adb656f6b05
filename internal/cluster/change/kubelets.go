package change

import (
	"context"
	"fmt"
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// checkKubelet checks new kubelet settings against the nodes' machines and the kubelet binaries. In a cluster without kubelets,
// it fetches no binary.
func (d *Drafter) checkKubelet(ctx context.Context, r *report, state *records.ClusterState, next *records.Revision) {
	nodes := kubeletNodes(state, next)
	if len(nodes) == 0 {
		return
	}
	// A pool is checked even while it is empty, because a worker that joins it gets its settings unchecked.
	for _, pool := range append([]config.Pool{{}}, next.Config.Pools...) {
		before := state.Head.ForPool(pool.Name).Settings(config.ComponentKubelet).Shape()
		if kubelets := newKubelets(before, next.ForPool(pool.Name)); len(kubelets) > 0 {
			checkHosts(r, state, nodes[pool.Name], kubelets)
			d.checkKubeletFlags(ctx, r, pool, kubelets)
		}
	}
}

func (d *Drafter) checkKubeletFlags(ctx context.Context, r *report, pool config.Pool, kubelets []preflight.Kubelet) {
	if d.skipsBinaries(r) {
		return
	}
	for _, kubelet := range kubelets {
		binary, err := d.Binary(ctx, config.ComponentKubelet, kubelet.Version)
		if err != nil {
			r.findings = append(r.findings, err.Error())
			return
		}
		findings, err := d.checker.Kubelet(ctx, kubelet, binary, func() (string, error) {
			return d.Binary(ctx, config.ComponentAPIServer, kubelet.Version)
		})
		if err != nil {
			r.warnings = append(r.warnings, fmt.Sprintf("not all flags and feature gates of kubelet %s were checked: %v", kubelet.Version, err))
		}
		prefix := kubelet.Version.String() + " "
		// What the cluster's own settings have caused is not said again for each pool.
		findings = slices.DeleteFunc(findings, func(f preflight.Finding) bool { return slices.Contains(r.findings, prefix+f.String()) })
		if pool.Name != "" {
			prefix = "pool " + pool.Name + ": " + prefix
		}
		r.add(prefix, findings)
	}
}

// newKubelets returns the kubelet's settings at each version of a change, leaving out the versions at which they stay the same.
func newKubelets(before component.Shape, next *records.Revision) (kubelets []preflight.Kubelet) {
	hop := *next
	hop.SoakFrom = config.Version{}
	for _, hop.Config.Kubernetes.Version = range slices.Insert(rollout.Versions(next), 0, next.SettledVersion()) {
		if settings := hop.Settings(config.ComponentKubelet); settings.Shape() != before {
			before = settings.Shape()
			kubelets = append(kubelets, preflight.Kubelet{Version: settings.Version, Config: settings.Inputs.Kubelet, Args: settings.Inputs.Custom.ExtraArgs})
		}
	}
	return kubelets
}

// kubeletNodes returns the nodes that run a kubelet, by their pool in a revision.
func kubeletNodes(state *records.ClusterState, revision *records.Revision) map[string][]string {
	names := map[string][]string{}
	for name, member := range state.Members {
		if (member.Kubelet || member.Worker()) && state.Joined(member) {
			pool, _ := revision.Pool(member.Pool)
			names[pool.Name] = append(names[pool.Name], name)
		}
	}
	return names
}

// checkHosts checks the kubelets against the machines' cgroups and container runtimes. A node that is down causes only a
// warning, because it may be down in order to be fixed.
func checkHosts(r *report, state *records.ClusterState, nodes []string, kubelets []preflight.Kubelet) {
	hosts := map[string]versions.Host{}
	var down, silent, withoutRuntime []string
	for _, name := range nodes {
		switch host := state.Reports[name].Host; {
		case !state.Online[name]:
			down = append(down, name)
		case host.CgroupVersion == 0 && host.Runtime.Name == "":
			silent = append(silent, name)
		default:
			if hosts[name] = host; host.Runtime.Name == "" {
				withoutRuntime = append(withoutRuntime, name)
			}
		}
	}
	unchecked := func(what string, names []string, why string) {
		if len(names) > 0 {
			r.warnings = append(r.warnings, fmt.Sprintf("the %s of %s could not be checked: %s", what, preflight.Nodes(names), why))
		}
	}
	unchecked("cgroups and container runtime", down, "the node is down")
	unchecked("cgroups and container runtime", silent, "they have not been reported; upgrade skegd there, and on the control-plane nodes")
	unchecked("container runtime", withoutRuntime, "it does not answer")

	findings, warnings, err := preflight.Hosts(kubelets, hosts)
	if err != nil {
		r.findings = append(r.findings, err.Error())
	}
	r.add("", findings)
	for _, warning := range warnings {
		r.warnings = append(r.warnings, warning.String())
	}
}
