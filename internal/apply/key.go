package apply

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/pkg/resources"
)

// key identifies an object whatever API version it is written in. Namespace is empty for a cluster-scoped kind.
type key struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

func (k key) groupKind() schema.GroupKind { return schema.GroupKind{Group: k.Group, Kind: k.Kind} }

func (k key) ref(version string) resources.ObjectRef {
	apiVersion := schema.GroupVersion{Group: k.Group, Version: version}.String()
	return resources.ObjectRef{APIVersion: apiVersion, Kind: k.Kind, Namespace: k.Namespace, Name: k.Name}
}

// addressable reports whether the key makes a path that names this object and no other.
func (k key) addressable() bool {
	return k.Name != "" && len(rest.IsValidPathSegmentName(k.Name))+len(rest.IsValidPathSegmentName(k.Namespace)) == 0
}

// kindKey stands for a whole kind.
func kindKey(kind schema.GroupKind) key { return key{Group: kind.Group, Kind: kind.Kind} }

func namespaceKey(name string) key { return key{Kind: namespaceKind.Kind, Name: name} }

func crdKey(r resource) key { return key{Group: crdKind.Group, Kind: crdKind.Kind, Name: r.crdName()} }

func splitAPIVersion(apiVersion string) (group, version string) {
	if group, version, found := strings.Cut(apiVersion, "/"); found {
		return group, version
	}
	return "", apiVersion
}

const admissionGroup = "admissionregistration.k8s.io"

var (
	namespaceKind      = schema.GroupKind{Kind: "Namespace"}
	secretKind         = schema.GroupKind{Kind: "Secret"}
	serviceKind        = schema.GroupKind{Kind: "Service"}
	serviceAccountKind = schema.GroupKind{Kind: "ServiceAccount"}
	jobKind            = schema.GroupKind{Group: "batch", Kind: "Job"}
	clusterRoleKind    = schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}
	crdKind            = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	apiServiceKind     = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
)

// traits say how the engine treats the few kinds that are not like the rest.
type traits struct {
	// foundation kinds are needed by other objects, so they go first.
	foundation bool
	// hook kinds put themselves in the path of other requests, so they go last.
	hook bool
	// precious kinds take data with them when they are deleted.
	precious bool
	// cause kinds make other objects fail or succeed, so all of their objects are watched, whoever made them.
	cause bool
}

var kindTraits = map[schema.GroupKind]traits{
	namespaceKind:                   {foundation: true, precious: true, cause: true},
	crdKind:                         {foundation: true, precious: true, cause: true},
	apiServiceKind:                  {hook: true, cause: true},
	{Kind: "PersistentVolume"}:      {precious: true},
	{Kind: "PersistentVolumeClaim"}: {precious: true},

	{Group: admissionGroup, Kind: "MutatingWebhookConfiguration"}:     {hook: true, cause: true},
	{Group: admissionGroup, Kind: "ValidatingWebhookConfiguration"}:   {hook: true, cause: true},
	{Group: admissionGroup, Kind: "MutatingAdmissionPolicyBinding"}:   {hook: true},
	{Group: admissionGroup, Kind: "ValidatingAdmissionPolicyBinding"}: {hook: true},
}

func (k key) traits() traits { return kindTraits[k.groupKind()] }

// communal reports whether an object routinely exists before the add-on that declares it, and so is adopted unasked.
func (k key) communal() bool {
	return k.groupKind() == namespaceKind || k.groupKind() == serviceAccountKind && k.Name == "default"
}
