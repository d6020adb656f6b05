package diagnosis

import (
	"github.com/skeg-project/skeg/internal/cluster/rollout"
)

const subjectStorage = "stored objects"

// examineStorage reports the objects that a rewrite has left if the newest rollout has failed for them, and returns whether it has.
// Otherwise they do no harm yet, and are only a warning.
func (d *diagnosis) examineStorage() (explainsRollout bool) {
	last := d.State.Rewrites.Last
	if !last.Failed() || !rollout.FailedForLeftovers(d.State) {
		return false
	}
	d.add(finding{Problem: Problem{Key: Key{Subject: subjectStorage}, Message: rollout.DescribeLeftovers(last, d.Quote), Next: []Remedy{retryRewrite()}}})
	return true
}
