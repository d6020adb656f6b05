package rollout

import (
	"cmp"
	"slices"

	"github.com/skeg-project/skeg/internal/addons/builtin"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/pkg/digest"
	"github.com/skeg-project/skeg/pkg/config"
)

// Needs lists what a node has to fetch for a revision, including every later minor of the same upgrade.
type Needs struct {
	// Servers and Kubelets are the versions of the control-plane binaries and the kubelet binaries.
	Servers, Kubelets []config.Version
	Images            []string
	// Etcd is the release of etcd whose binary is needed, if any.
	Etcd config.Version `json:",omitzero"`
	// Fallbacks maps an image to another name under which a registry mirror may have it. [NeedsHash] leaves it out.
	Fallbacks map[string]string `json:"-"`
}

// NeedsOf returns the needs of a member whose Node document has these overrides.
func NeedsOf(revision *records.Revision, member records.Member, overrides config.Overrides) Needs {
	// Unless the configuration names an image or another release, etcd's pod runs the etcd inside skegd, and the executor fetches what that pod needs.
	var etcd string
	if cmp.Or(overrides.Etcd.Image, revision.Config.Etcd.Image) != "" || !revision.Etcd().Linked() {
		etcd = revision.Settings(config.ComponentEtcd).Image(overrides.Etcd)
	}
	needs := needsWith(etcd, revision, member, overrides)
	if !member.Kubelet && !revision.Etcd().Linked() {
		needs.Etcd = revision.Etcd().Release(versions.LinkedEtcd)
	}
	return needs
}

// needsWith is NeedsOf with a given etcd image, which is "" if none is needed.
func needsWith(etcd string, revision *records.Revision, member records.Member, overrides config.Overrides) Needs {
	wanted := Versions(revision)
	if revision.Soaks() && !member.Worker() { // a node that joins during the soak must be able to go back too
		wanted = slices.Insert(wanted, 0, revision.SoakFrom)
	}
	if !member.Kubelet {
		return Needs{Servers: wanted}
	}
	var needs Needs
	hop := *revision.ForPool(member.Pool)
	hop.SoakFrom = config.Version{}
	for _, hop.Config.Kubernetes.Version = range wanted {
		needs.Kubelets = append(needs.Kubelets, hop.Settings(config.ComponentKubelet).Version)
		for _, name := range member.Components() {
			switch {
			case name == config.ComponentEtcd && etcd != "":
				needs.Images = append(needs.Images, etcd)
			case name != config.ComponentEtcd && !staticpod.AlwaysProcess(name):
				needs.Images = append(needs.Images, hop.Settings(name).Image(overrides.Component(name)))
			}
		}
		if hop.Config.Proxy.Enabled {
			needs.Images = append(needs.Images, builtin.ProxyImage(&hop.Config))
		}
		needs.addDNS(&hop.Config)
	}
	slices.Sort(needs.Images)
	needs.Kubelets, needs.Images = slices.Compact(needs.Kubelets), slices.Compact(needs.Images)
	return needs
}

func (n *Needs) addDNS(c *config.Cluster) {
	if !c.CoreDNS.Enabled {
		return
	}
	n.Images = append(n.Images, builtin.DNSImage(c))
	if flat := builtin.FlatDNSImage(c); flat != "" {
		if n.Fallbacks == nil {
			n.Fallbacks = map[string]string{}
		}
		n.Fallbacks[builtin.DNSImage(c)] = flat
	}
}

// hashedEtcdTag is the tag of the etcd image that skeg's first release pulled. It stays in NeedsHash, whatever nodes pull.
const hashedEtcdTag = "3.6.8-0"

// NeedsHash returns the hash with which a node tells the leader what it has fetched. The leader knows no node's overrides, so
// they are left out. Daemons of different releases compare the hash, so it must never change for a configuration that a release
// accepts.
func NeedsHash(revision *records.Revision, member records.Member) string {
	etcd := versions.Image(revision.Config.Kubernetes.ImageRepository, "etcd", revision.Config.Etcd.Image, hashedEtcdTag)
	hash := digest.Of(needsWith(etcd, revision, member, config.Overrides{}))
	// The declared release is hashed, because the one that a node fetches depends on its skegd.
	if declared := revision.Etcd(); declared != (versions.Etcd{}) && !member.Worker() {
		hash = digest.Of([]string{hash, declared.String()})
	}
	return hash
}

// Prefetch returns what a node fetches ahead of a revision, and the hash that the node reports for it. The hash is "" if there
// is nothing to fetch. Without rollout.prePull, a node fetches only the CoreDNS image of a registry mirror, because pulling that
// image is the only way to learn its name.
func Prefetch(revision *records.Revision, member records.Member, overrides config.Overrides) (needs Needs, hash string) {
	if revision.Config.Rollout.PrePull {
		return NeedsOf(revision, member, overrides), NeedsHash(revision, member)
	}
	if needs.addDNS(&revision.Config); !member.Kubelet || needs.Fallbacks == nil {
		return Needs{}, ""
	}
	return needs, digest.Of(needs)
}
