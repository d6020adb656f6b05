package records

import (
	"fmt"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/model/versions"
)

// FeatureRewrite is the feature of the step that rewrites stored objects.
const FeatureRewrite Feature = "rewrites of stored objects"

// Rewrites is what the cluster knows about the rewriting of its stored objects.
type Rewrites struct {
	// Open is the run that has not ended. It may have been given up, or never have begun.
	Open *Rewrite `json:"open,omitempty"`
	// Last is the last run that has ended.
	Last Rewrite `json:"last,omitzero"`
}

// Rewrite is one run over all stored objects.
type Rewrite struct {
	// Began tells runs apart.
	Began time.Time `json:"began"`
	// Revision is the revision whose rollout carries the run out. A later revision takes the run over if Minor and Request still
	// match it. Request is as Revision.Rewrite.
	Revision int64          `json:"revision,omitempty"`
	Minor    versions.Minor `json:"minor"`
	Request  int64          `json:"request,omitempty"`

	// Resource is how far the run has come, as "plural.group". Cursor is a place in that resource, and holds while the resource's
	// storage is as Identity says.
	Resource string `json:"resource,omitempty"`
	Identity string `json:"identity,omitempty"`
	Cursor   string `json:"cursor,omitempty"`

	Rewritten int        `json:"rewritten,omitempty"`
	Left      []Leftover `json:"left,omitempty"`
	// Error says why the run makes no progress or, once it has ended, why it did not reach every resource.
	Error string `json:"error,omitempty"`
	Ended bool   `json:"ended,omitempty"`
}

// Failed reports whether a run that has ended may have left objects in an old version.
func (r Rewrite) Failed() bool { return len(r.Left) > 0 || r.Error != "" }

// Leftover describes the objects of one resource that are not in the current storage version.
type Leftover struct {
	Resource string `json:"resource"`
	Kind     string `json:"kind"`
	Count    int    `json:"count"`
	// APIVersions are those that the objects are stored in. The version of an encrypted object is not known.
	APIVersions []string `json:"apiVersions,omitempty"`
	// Names has the first few objects. Reason says why the first was not rewritten, and can quote that object.
	Names  []string `json:"names"`
	Reason string   `json:"reason,omitempty"`
}

// String names the objects, without the Reason.
func (l Leftover) String() string {
	text := l.Resource + " " + strings.Join(l.Names, ", ")
	if more := l.Count - len(l.Names); more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	if len(l.APIVersions) > 0 {
		text += ", stored as " + strings.Join(l.APIVersions, " or ")
	}
	return text
}
