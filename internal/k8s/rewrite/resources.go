package rewrite

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/skeg-project/skeg/internal/k8s/client"
)

var (
	definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	apiServices = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
)

// Resource is a resource whose objects may be stored in an earlier version.
type Resource struct {
	// GroupVersionResource has the version through which to write.
	schema.GroupVersionResource
	Kind       string
	Namespaced bool
	// Definition is nil for a built-in resource.
	Definition *Definition

	storageHash string
}

// Definition is what a CustomResourceDefinition said when it was read.
type Definition struct {
	// Changed is when the definition was last written, to the second. API servers follow a change after a moment.
	Changed time.Time
	// Webhook is set if a webhook converts between the versions.
	Webhook bool

	storage    string
	generation int64
	uid        string
}

// Current reports whether the API server would store an object of the resource with this apiVersion.
func (r Resource) Current(apiVersion string) bool {
	return storageHash(apiVersion, r.Kind) == r.storageHash
}

// storageHash computes discovery's storageVersionHash, which is all that an API server tells of a storage version.
func storageHash(apiVersion, kind string) string {
	sum := sha256.Sum256([]byte(apiVersion + "/" + kind))
	return base64.StdEncoding.EncodeToString(sum[:8])
}

// Builtin returns the built-in resources whose storage version can change, sorted by name. It leaves out the core group, which has
// only ever been stored as v1, and Events, which expire. Aggregated APIs are not asked, since their storage is their own.
func (c *Client) Builtin(ctx context.Context) ([]Resource, error) {
	type apiService struct {
		Metadata struct{ Labels map[string]string }
		Spec     struct{ Group, Version string }
	}
	services, err := listAll[apiService](ctx, c, apiServices)
	if err != nil {
		return nil, err
	}
	// An API server registers each of its own versions when it starts, except the one of APIServices.
	served := []schema.GroupVersion{apiServices.GroupVersion()}
	for _, s := range services {
		if s.Metadata.Labels["kube-aggregator.kubernetes.io/automanaged"] == "onstart" && s.Spec.Group != "" && s.Spec.Group != "events.k8s.io" {
			served = append(served, schema.GroupVersion(s.Spec))
		}
	}
	found := map[string]Resource{}
	for _, groupVersion := range served {
		var discovered metav1.APIResourceList
		err := client.Retry(ctx, func() error {
			return c.get(ctx, "/apis/"+groupVersion.String(), runtime.ContentTypeJSON, func(d *json.Decoder) error { return d.Decode(&discovered) })
		})
		if err != nil && !apierrors.IsNotFound(err) { // the registration of a version can outlast it
			return nil, fmt.Errorf("discovering %s: %w", groupVersion, err)
		}
		for _, r := range discovered.APIResources {
			resource := Resource{GroupVersionResource: groupVersion.WithResource(r.Name), Kind: r.Kind, Namespaced: r.Namespaced, storageHash: r.StorageVersionHash}
			name := resource.GroupResource().String()
			// Write through the most stable version. A request for a deprecated one would alarm the next upgrade's preflight.
			other, listed := found[name]
			if r.StorageVersionHash != "" && !strings.Contains(r.Name, "/") && (!listed || version.CompareKubeAwareVersionStrings(resource.Version, other.Version) > 0) {
				found[name] = resource
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), ByName), nil
}

// ByName orders resources by "plural.group".
func ByName(a, b Resource) int {
	return strings.Compare(a.GroupResource().String(), b.GroupResource().String())
}

// definition has the fields of a CustomResourceDefinition that a rewrite needs.
type definition struct {
	Metadata struct {
		UID, ResourceVersion string
		Generation           int64
		ManagedFields        []struct{ Time time.Time }
	}
	Spec struct {
		Group, Scope string
		Conversion   struct{ Strategy string }
		Names        struct{ Plural, Kind string }
		Versions     []struct {
			Name            string
			Served, Storage bool
		}
	}
	Status struct{ StoredVersions []string }
}

// Custom returns the custom resources that are served, and whose status.storedVersions has more than the storage version.
func (c *Client) Custom(ctx context.Context) (resources []Resource, err error) {
	all, err := listAll[definition](ctx, c, definitions)
	for _, d := range all {
		r := Resource{
			GroupVersionResource: schema.GroupVersionResource{Group: d.Spec.Group, Resource: d.Spec.Names.Plural}, Kind: d.Spec.Names.Kind,
			Namespaced: d.Spec.Scope == "Namespaced",
			Definition: &Definition{Webhook: d.Spec.Conversion.Strategy == "Webhook", generation: d.Metadata.Generation, uid: d.Metadata.UID},
		}
		for _, v := range d.Spec.Versions {
			if v.Storage {
				r.Definition.storage, r.storageHash = v.Name, storageHash(r.Group+"/"+v.Name, r.Kind)
			}
			if v.Served && (v.Storage || r.Version == "") { // any other version needs one more conversion
				r.Version = v.Name
			}
		}
		for _, entry := range d.Metadata.ManagedFields {
			if entry.Time.After(r.Definition.Changed) {
				r.Definition.Changed = entry.Time
			}
		}
		if r.Version != "" && len(d.Status.StoredVersions) > 1 {
			resources = append(resources, r)
		}
	}
	return resources, err
}

// Identity changes whenever a pass over the resource has to start again, because the storage version may have changed.
func (r Resource) Identity() string {
	if r.Definition == nil {
		return r.storageHash
	}
	return fmt.Sprintf("%s/%d", r.Definition.uid, r.Definition.generation)
}

// ErrRedefined means that a custom resource's definition has been deleted since it was read, or that its spec has changed.
var ErrRedefined = errors.New("its CustomResourceDefinition has changed")

// CheckDefinition returns ErrRedefined if what was read of a custom resource no longer holds.
func (c *Client) CheckDefinition(ctx context.Context, r Resource) error {
	return c.withDefinition(ctx, r, func(string, string) error { return nil })
}

// TrimStoredVersions records in a custom resource's definition that all its objects are in the storage version. The other versions
// can then be removed from the definition. It may return ErrRedefined, and has then changed nothing.
func (c *Client) TrimStoredVersions(ctx context.Context, r Resource) error {
	return c.withDefinition(ctx, r, func(path, resourceVersion string) error {
		return c.patch(ctx, path+"/status", fmt.Sprintf(`{"metadata": {"resourceVersion": %q}, "status": {"storedVersions": [%q]}}`, resourceVersion, r.Definition.storage))
	})
}

func (c *Client) withDefinition(ctx context.Context, r Resource, use func(path, resourceVersion string) error) error {
	path := pathOf(definitions, Name{Name: r.GroupResource().String()})
	return client.Retry(ctx, func() error {
		var now definition
		if err := c.get(ctx, path, acceptMetadata, func(d *json.Decoder) error { return d.Decode(&now) }); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
		if now.Metadata.UID != r.Definition.uid || now.Metadata.Generation != r.Definition.generation {
			return ErrRedefined
		}
		return use(path, now.Metadata.ResourceVersion)
	})
}

func listAll[T any](ctx context.Context, c *Client, resource schema.GroupVersionResource) (items []T, err error) {
	for cursor := ""; ; {
		p, err := list[T](ctx, c, resource, runtime.ContentTypeJSON, cursor)
		if items, cursor = append(items, p.items...), p.next; err != nil || cursor == "" {
			return items, err
		}
	}
}
