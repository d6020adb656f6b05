package rollout

import (
	"slices"

	"github.com/skeg-project/skeg/internal/builtin"
	"github.com/skeg-project/skeg/internal/digest"
	"github.com/skeg-project/skeg/internal/staticpod"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

// Needs are what a node has to fetch for a revision, through the last minor of a longer upgrade.
type Needs struct {
	// Servers and Kubelets are the versions of binaries.
	Servers, Kubelets []config.Version
	Images            []string
}

// NeedsOf returns those of a member whose Node document has these overrides.
func NeedsOf(revision *store.Revision, member store.Member, overrides config.Overrides) Needs {
	if !member.Kubelet {
		return Needs{Servers: Versions(revision)}
	}
	var needs Needs
	hop := *revision
	for _, hop.Config.Kubernetes.Version = range Versions(revision) {
		needs.Kubelets = append(needs.Kubelets, hop.Settings(config.ComponentKubelet).Version)
		for _, name := range member.Components() {
			if !staticpod.AlwaysProcess(name) {
				needs.Images = append(needs.Images, hop.Settings(name).Image(overrides.Component(name)))
			}
		}
		if hop.Config.Proxy.Enabled {
			needs.Images = append(needs.Images, builtin.ProxyImage(&hop.Config))
		}
		if hop.Config.CoreDNS.Enabled {
			needs.Images = append(needs.Images, builtin.DNSImage(&hop.Config))
		}
	}
	slices.Sort(needs.Images)
	needs.Kubelets, needs.Images = slices.Compact(needs.Kubelets), slices.Compact(needs.Images)
	return needs
}

// NeedsHash is how a node tells the leader what it has fetched. The leader knows no overrides, so they are left out.
func NeedsHash(revision *store.Revision, member store.Member) string {
	return digest.Of(NeedsOf(revision, member, config.Overrides{}))
}
