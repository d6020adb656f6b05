// Package adoption examines a running kubeadm cluster before skeg adopts it, and tidies it when skeg gives it back.
//
// It reads the machine's credentials, and talks to the cluster's API servers and etcd. Only Return changes the cluster.
package adoption

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/internal/pkg/cmdline"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	fieldManager = "skeg-adoption"
	// How long all questions to etcd, and all questions to Kubernetes, may take.
	etcdTimeout       = 20 * time.Second
	kubernetesTimeout = time.Minute
)

// Survey is what a running cluster says about itself.
type Survey struct {
	kubeadm.Facts
	// Adopted is set if etcd holds skeg's keys already. Only a control-plane node can tell.
	Adopted bool
	// ControlPlane has the addresses of etcd's members, by name.
	ControlPlane map[string]netip.Addr
	// Builtins has the objects of kube-proxy and CoreDNS as they are, by the name of skeg's add-on.
	Builtins map[string]string
}

// examination is one run of Examine.
type examination struct {
	Survey
	*kubeadm.Findings
	machine *kubeadm.Machine
}

// Examine asks the cluster, with the machine's own credentials. It changes nothing, asks as much as it can, and adds what is wrong to
// findings. A worker learns only of its own Node. So does a later control-plane node, since another may be changing hands.
func Examine(ctx context.Context, machine *kubeadm.Machine, findings *kubeadm.Findings) Survey {
	e := &examination{Findings: findings, machine: machine}
	// Reading the machine has refused an external etcd.
	if _, local := machine.Manifests[config.ComponentEtcd]; local {
		if err := e.etcd(ctx); err != nil {
			e.Refuse("etcd", "this node's member cannot be asked: %v", err)
		}
	}
	if err := e.kubernetes(ctx); err != nil {
		e.Refuse("Kubernetes", "the API server cannot be asked: %v", err)
	}
	return e.Survey
}

func (e *examination) kubernetes(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, kubernetesTimeout)
	defer cancel()
	server, err := apiServer(e.machine)
	if err != nil {
		return err
	}
	api, err := client.New(server, fieldManager)
	if err != nil {
		return err
	}
	if err := e.clusterConfiguration(ctx, api, server.Host); err != nil {
		return err
	}
	if !e.machine.ControlPlane() || e.Adopted {
		return e.ownNode(ctx, api)
	}
	if err := e.allNodes(ctx, api); err != nil {
		return err
	}
	return e.builtins(ctx, api, server)
}

// versionsSeen has the names of the things that run each version.
type versionsSeen map[string][]string

func (v versionsSeen) add(version, name string) {
	if version != "" {
		v[version] = append(v[version], name)
	}
}

// refuseMixed records an obstacle unless all run the same version.
func (e *examination) refuseMixed(where string, seen versionsSeen) {
	if len(seen) < 2 {
		return
	}
	var groups []string
	for _, version := range slices.Sorted(maps.Keys(seen)) {
		groups = append(groups, version+" ("+strings.Join(seen[version], ", ")+")")
	}
	e.Refuse(where, "the versions differ: %s; finish the upgrade first", strings.Join(groups, " and "))
}

// release returns the release of a version such as "v1.33.4+vendor.1", or zero.
func release(text string) config.Version {
	if end := strings.IndexAny(text, "+-"); end >= 0 {
		text = text[:end]
	}
	version, _ := config.ParseVersion(text) // zero stands for unknown
	return version
}

// commandOf returns the command line of a static pod.
func commandOf(manifest kubeadm.Manifest) cmdline.Line {
	if containers := manifest.Pod.Spec.Containers; len(containers) > 0 {
		return slices.Concat(containers[0].Command, containers[0].Args)
	}
	return nil
}

// flag returns the value that a component's manifest gives a flag, or else fallback.
func flag(machine *kubeadm.Machine, component config.ComponentName, name, fallback string) string {
	values := commandOf(machine.Manifests[component]).Get(name)
	slices.Reverse(values) // the last one counts
	return cmp.Or(append(values, fallback)...)
}

// imageOf returns the image of a static pod, or "".
func imageOf(manifest kubeadm.Manifest) string {
	if containers := manifest.Pod.Spec.Containers; len(containers) > 0 {
		return containers[0].Image
	}
	return ""
}
