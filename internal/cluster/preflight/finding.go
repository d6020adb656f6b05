// Package preflight finds what would break a change of flags or of the Kubernetes version, before anything is touched.
//
// Every check returns all its findings. The only effect is that Checker runs the binaries that it is given,
// in ways that make them print and exit.
package preflight

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Finding is one obstacle to a change.
type Finding struct {
	// Subject is where the obstacle is: a component, an add-on or an API.
	Subject string
	// Message says what is wrong, and what the operator can do.
	Message string
}

func (f Finding) String() string { return f.Subject + ": " + f.Message }

// Risk is a finding about the live cluster, which may change before the rollout gets there.
type Risk struct {
	// Finding names objects, and quotes none of their values.
	Finding
	// Detail has such values, so it is not for planners.
	Detail string
	// Certain is set if waiting would not help.
	Certain bool
}

// suggest says what to do about an unknown name: use a known name that is spelt similarly, or else remove the name from place.
func suggest(name string, known []string, place string) string {
	name = strings.ToLower(name)
	nearest, limit := "", min(len(name)/3, 3)+1
	for _, candidate := range known {
		if distance := levenshtein.ComputeDistance(name, strings.ToLower(candidate)); distance < limit {
			nearest, limit = candidate, distance
		}
	}
	if nearest == "" {
		return "remove it from " + place
	}
	return "did you mean " + nearest + "?"
}
