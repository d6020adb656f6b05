package preflight

import (
	"fmt"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// RemovedAPIs finds the objects of an add-on whose API version target does not serve any more.
func RemovedAPIs(target config.Version, addon string, objects []resources.Object) []Finding {
	var findings []Finding
	for _, object := range objects {
		removal, removed := versions.Removed(versions.MinorOf(target), object.APIVersion, object.Kind)
		if !removed {
			continue
		}
		remedy := "nothing replaces it, so remove the object"
		if removal.Replacement != "" {
			remedy = "move it to " + removal.Replacement
		}
		findings = append(findings, Finding{"add-on " + addon, fmt.Sprintf("%s:%d: %s uses %s, which Kubernetes %s removed: %s",
			object.File, object.Line, object.ObjectRef, object.APIVersion, removal.In, remedy)})
	}
	return findings
}
