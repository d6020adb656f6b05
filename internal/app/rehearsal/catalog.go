package rehearsal

import (
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/skeg-project/skeg/internal/etcd/registry"
)

// resource is a kind of stored object that the API server serves.
type resource struct {
	group, name string
	// versions are the served ones, beginning with the one to list.
	versions []string
	// converted is set if reading an object may need a conversion webhook.
	converted bool
}

// path returns the path of an object, or of all objects. An object is "NAME" or "NAMESPACE/NAME".
func (r resource) path(version, object string) string {
	root := path.Join("/apis", r.group, version)
	if r.group == "" {
		root = path.Join("/api", version)
	}
	if namespace, name, namespaced := strings.Cut(object, "/"); namespaced {
		return path.Join(root, "namespaces", namespace, r.name, name)
	}
	return path.Join(root, r.name, object)
}

// catalog has each resource under its directory in etcd, such as "secrets" or "example.com/widgets".
type catalog map[string]resource

// readCatalog takes custom resources from their definitions, because discovery learns of them only some time after a start.
func (c *sealedCopy) readCatalog(e extensions) (catalog, error) {
	all, custom := catalog{}, map[schema.GroupResource]bool{}
	for _, d := range e.definitions {
		r := resource{group: d.Spec.Group, name: d.Spec.Names.Plural, converted: d.converts()}
		for _, version := range d.Spec.Versions {
			if version.Served && version.Storage {
				r.versions = slices.Insert(r.versions, 0, version.Name)
			} else if version.Served {
				r.versions = append(r.versions, version.Name)
			}
		}
		name := schema.GroupResource{Group: r.group, Resource: r.name}
		if custom[name] = true; len(r.versions) > 0 {
			all[registry.CustomDirectory(name)] = r
		}
	}
	// Aggregated APIs always fail. If another group does, its objects are reported as not served.
	lists, err := c.kube.ServerPreferredResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return nil, err
	}
	for _, list := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists) {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, r := range list.APIResources {
			if name := version.WithResource(r.Name).GroupResource(); !custom[name] {
				all[registry.BuiltinDirectory(name)] = resource{group: version.Group, name: r.Name, versions: []string{version.Version}}
			}
		}
	}
	return all, nil
}

// find returns the resource and the object of a key, which is given without the prefix. The resource is zero if none is served.
func (c catalog) find(key string) (_ resource, object string) {
	for i := range len(key) {
		if r, found := c[key[:i]]; found && key[i] == '/' {
			return r, key[i+1:]
		}
	}
	return resource{}, ""
}
