package migration

import (
	"path"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/etcd/registry"
	"github.com/skeg-project/skeg/internal/k8s/rewrite"
	"github.com/skeg-project/skeg/pkg/config"
)

// Root returns the key below which a cluster's API servers store their objects.
func Root(cluster *config.Cluster) string {
	values := append([]string{"/registry"}, cluster.Component(config.ComponentAPIServer).ExtraArgs["etcd-prefix"]...)
	return path.Join("/", values[len(values)-1])
}

// layout tells where the API servers store objects.
type layout struct {
	root string
	// overrides has entries of the form GROUP/PLURAL#SERVERS.
	overrides []string
}

func layoutOf(cluster *config.Cluster) layout {
	overrides := cluster.Component(config.ComponentAPIServer).ExtraArgs["etcd-servers-overrides"]
	return layout{root: Root(cluster), overrides: strings.Split(strings.Join(overrides, ","), ",")}
}

// elsewhere reports whether a resource is stored in an etcd other than skeg's. The API servers allow that only for built-in ones.
func (l layout) elsewhere(r rewrite.Resource) bool {
	return r.Definition == nil && slices.ContainsFunc(l.overrides, func(o string) bool { return strings.HasPrefix(o, r.Group+"/"+r.Resource+"#") })
}

func (l layout) prefix(r rewrite.Resource) string {
	directory := registry.BuiltinDirectory(r.GroupResource())
	if r.Definition != nil {
		directory = registry.CustomDirectory(r.GroupResource())
	}
	return path.Join(l.root, directory) + "/"
}

func (l layout) name(r rewrite.Resource, key string) (name rewrite.Name) {
	if name.Name = strings.TrimPrefix(key, l.prefix(r)); r.Namespaced {
		name.Namespace, name.Name, _ = strings.Cut(name.Name, "/")
	}
	return name
}
