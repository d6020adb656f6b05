// Package handback writes the files with which kubeadm runs a node again, from what skeg runs there now.
package handback

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// Node is a node that is to be given back.
type Node struct {
	// Root comes before each of kubeadm's paths. It is "" except in tests.
	Root string
	// Original is the machine as it was adopted, and Adopted has what skeg first ran in its place.
	Original *kubeadm.Machine
	Adopted  map[config.ComponentName]probation.Instance
	// Current has what skeg runs now. A component that skeg never took over is missing.
	Current  map[config.ComponentName]probation.Instance
	Cluster  *config.Cluster
	Document *config.Node
	// Keys has no private keys on a worker. PKI is skeg's own directory of certificates.
	Keys pki.Keys
	PKI  string
	// Encrypts is set if Secrets may be encrypted with skeg's key.
	Encrypts bool
}

// Check adds to findings what would change, and what stands in the way. It returns the images that kubeadm's manifests do not
// name yet, and changes nothing.
func (n Node) Check(ctx context.Context, findings *kubeadm.Findings) (images []string) {
	p := n.plan(time.Now(), findings)
	n.checkKubeletProgram(ctx, findings)
	return p.images
}

// Prepare durably writes all that kubeadm's components will need: keys, certificates, kubeconfigs and the kubelet's settings. It
// returns the static pods' manifests, and leaves it to the caller to put them in place. It can be repeated.
//
// A component that is missing from Current gets no manifest, and its files are left alone.
func (n Node) Prepare(now time.Time) (map[config.ComponentName]kubeadm.Manifest, error) {
	var findings kubeadm.Findings
	p := n.plan(now, &findings)
	var problems []error
	for _, obstacle := range findings.Obstacles {
		problems = append(problems, errors.New(obstacle.String()))
	}
	if len(problems) > 0 {
		return nil, errors.Join(problems...)
	}
	for _, e := range p.edits {
		if err := p.apply(e); err != nil {
			return nil, fmt.Errorf("write %s for kubeadm: %w", e.path, err)
		}
	}
	return p.manifests, nil
}

// plan is what Prepare has to do. It follows from the files as they are, so the next plan finishes one that was cut short.
type plan struct {
	Node
	*kubeadm.Findings
	now time.Time

	edits     []edit
	manifests map[config.ComponentName]kubeadm.Manifest
	images    []string
}

func (n Node) plan(now time.Time, findings *kubeadm.Findings) *plan {
	p := &plan{Node: n, Findings: findings, now: now, manifests: map[config.ComponentName]kubeadm.Manifest{}}
	if !slices.ContainsFunc(kubeadmComponents, p.runs) {
		return p
	}
	p.checkSettled()
	p.checkEndpoint()
	p.planRoots()
	if n.Original.ControlPlane() {
		p.planLeaves()
		p.planKubeconfigs()
	}
	for _, name := range kubeadmComponents {
		switch {
		case !p.runs(name):
		case name == config.ComponentKubelet:
			p.planKubeletCredentials()
			p.planKubeletSettings()
		default:
			p.planManifest(name)
		}
	}
	if len(p.edits) > 0 {
		p.Differs(p.backupDir(), "the files that are replaced will be kept here")
	}
	return p
}

// kubeadmComponents are the components that kubeadm has too.
var kubeadmComponents = []config.ComponentName{
	config.ComponentEtcd, config.ComponentAPIServer, config.ComponentControllerManager, config.ComponentScheduler, config.ComponentKubelet,
}

// runs reports whether skeg has taken a component over.
func (n Node) runs(name config.ComponentName) bool {
	_, found := n.Current[name]
	return found
}

// checkSettled refuses while the cluster is between two sets of keys or two versions, which kubeadm could not finish.
func (p *plan) checkSettled() {
	rotating := p.Keys.Rotation.Active()
	for _, name := range kubeadmComponents {
		s := p.Current[name].Settings
		rotating = rotating || s.Keys.Staged
		if s.Emulate != 0 {
			p.Refuse(string(name), "it runs %s, and kubeadm cannot finish that upgrade; let the soak end, or go back with `skegctl rollout abort`", s.Release)
		}
	}
	if rotating {
		p.Refuse("keys", "a rotation is under way, and kubeadm cannot finish it; let it end, or go back with `skegctl rollout abort`")
	}
}

func (p *plan) checkEndpoint() {
	if p.Cluster == nil || !p.Cluster.VIP.Address.IsValid() {
		return
	}
	vip := p.Cluster.VIP.Address
	// A name is taken to lead to the floating address.
	if address, err := netip.ParseAddr(hostOf(p.Cluster.Endpoint)); err == nil && address != vip {
		p.Differs("vip", "kubeadm has no floating address, so %s will end with skeg's last control-plane node", vip)
		return
	}
	p.Refuse("vip", "the endpoint %s depends on skeg's floating address %s, and kubeadm has none; "+
		"put a load balancer or kube-vip at the endpoint, and remove vip from the Cluster document", p.Cluster.Endpoint, vip)
}
