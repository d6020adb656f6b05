package registry

import (
	"cmp"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// directories has the built-in resources that are not stored below their plural name.
var directories = map[string]string{
	"endpoints":              "services/endpoints",
	"nodes":                  "minions",
	"replicationcontrollers": "controllers",
	"services":               "services/specs",

	"apiservices.apiregistration.k8s.io":             "apiregistration.k8s.io/apiservices",
	"customresourcedefinitions.apiextensions.k8s.io": "apiextensions.k8s.io/customresourcedefinitions",
	"ingresses.networking.k8s.io":                    "ingress",
}

// BuiltinDirectory returns the directory below the API servers' etcd prefix that holds the objects of a built-in resource.
func BuiltinDirectory(r schema.GroupResource) string {
	return cmp.Or(directories[r.String()], r.Resource)
}

// CustomDirectory does the same for a custom resource.
func CustomDirectory(r schema.GroupResource) string { return r.Group + "/" + r.Resource }
