// Package images lists the container images that a configuration needs, and where each can be copied from.
//
// It does no I/O: the caller reads the add-ons.
package images

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/skeg-project/skeg/internal/addons/builtin"
	"github.com/skeg-project/skeg/internal/addons/manifest"
	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Image is a container image that nodes pull.
type Image struct {
	// Name is the reference that nodes pull.
	Name string
	// Source is where the image is published. It equals Name unless Name is a copy of an image that skeg knows.
	Source string
	// UsedBy names components and add-ons.
	UsedBy []string
}

// Addon holds an add-on's objects before and after its patches. Original is empty if it is not known.
type Addon struct {
	Name              string
	Original, Patched []resources.Object
}

// NewAddon applies an add-on's patches to its contents.
func NewAddon(spec config.Addon, bundle manifest.Bundle) (a Addon, err error) {
	a.Name = spec.Name
	if a.Original, err = bundle.Objects(); err == nil {
		a.Patched, err = manifest.Patch(a.Original, spec.Patches, spec.Namespace)
	}
	if err != nil {
		return Addon{}, fmt.Errorf("add-on %s: %w", spec.Name, err)
	}
	return a, nil
}

// Needed returns the images of the control plane, of skeg's built-in add-ons and of the given add-ons, sorted by name.
// The Node documents in nodes may override the control plane's images.
func Needed(cluster *config.Cluster, nodes []config.Node, addons []Addon) ([]Image, error) {
	builtins, err := builtinAddons(cluster)
	if err != nil {
		return nil, err
	}
	found := list{}
	found.addComponents(cluster, nodes)
	for _, a := range slices.Concat(builtins, addons) {
		if err := found.addAddon(a); err != nil {
			return nil, fmt.Errorf("add-on %s: %w", a.Name, err)
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b Image) int { return cmp.Compare(a.Name, b.Name) }), nil
}

// upstream returns a copy of the cluster without the settings that change an image's name.
func upstream(cluster *config.Cluster) *config.Cluster {
	c := *cluster
	c.Kubernetes.ImageRepository = versions.Registry
	c.APIServer.Image, c.ControllerManager.Image, c.Scheduler.Image, c.Etcd.Image, c.Proxy.Image, c.CoreDNS.Image = "", "", "", "", "", ""
	return &c
}

func builtinAddons(cluster *config.Cluster) ([]Addon, error) {
	texts, err := builtin.Render(cluster, "") // no image depends on the CA
	if err != nil {
		return nil, err
	}
	originals, err := builtin.Render(upstream(cluster), "")
	if err != nil {
		return nil, err
	}
	var addons []Addon
	sources := source.Sources(cluster, texts)
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		spec := sources[name].Addon
		if !spec.Enabled {
			continue
		}
		a, err := NewAddon(spec, manifest.Inline(spec))
		if err != nil {
			return nil, err
		}
		if a.Original, err = manifest.Inline(config.Addon{Inline: originals[name]}).Objects(); err != nil {
			return nil, err
		}
		addons = append(addons, a)
	}
	return addons, nil
}

// list holds images by name.
type list map[string]Image

// add records that user needs the image. An original becomes the source only if it alone has the same base name and tag.
// Any other original may be a different build or version, which must not be copied over the image.
func (l list) add(name, user string, originals ...string) {
	image, known := l[name]
	if !known {
		image = Image{Name: name, Source: name}
	}
	copies := slices.DeleteFunc(slices.Clone(originals), func(original string) bool { return path.Base(original) != path.Base(name) })
	if len(copies) == 1 && image.Source == name {
		image.Source = copies[0]
	}
	if !slices.Contains(image.UsedBy, user) {
		image.UsedBy = append(image.UsedBy, user)
	}
	l[name] = image
}

func (l list) addComponents(cluster *config.Cluster, nodes []config.Node) {
	for _, node := range append([]config.Node{{}}, nodes...) {
		for name, override := range map[config.ComponentName]config.Component{
			config.ComponentAPIServer:         node.Overrides.APIServer,
			config.ComponentControllerManager: node.Overrides.ControllerManager,
			config.ComponentScheduler:         node.Overrides.Scheduler,
		} {
			original := staticpod.SettingsFor(name, upstream(cluster), 0).Image(config.Component{})
			l.add(staticpod.SettingsFor(name, cluster, 0).Image(override), string(name), original)
		}
		// Unless an image or another release is set, the etcd that is built into skegd runs in the pause image.
		etcd := versions.Etcd{Version: cluster.Etcd.Version}
		if override := cmp.Or(node.Overrides.Etcd.Image, cluster.Etcd.Image); override != "" || !etcd.Linked() {
			l.add(etcd.Image(cluster.Kubernetes.ImageRepository, override), string(config.ComponentEtcd), etcd.Image(versions.Registry, ""))
		}
	}
	held := []config.Version{cluster.Kubernetes.Version, cluster.Kubelet.Version}
	for _, pool := range cluster.Pools {
		held = append(held, pool.Kubelet.Version)
	}
	for _, version := range held {
		minor := versions.MinorOf(cmp.Or(version, cluster.Kubernetes.Version))
		l.add(versions.PauseImage(cluster.Kubernetes.ImageRepository, minor), "pod sandboxes", versions.PauseImage(versions.Registry, minor))
	}
}

func (l list) addAddon(a Addon) error {
	originals, err := inObjects(a.Original)
	if err != nil {
		return err
	}
	names, err := inObjects(a.Patched)
	for _, name := range names {
		l.add(name, a.Name, originals...)
	}
	return err
}
