package diagnosis

import (
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/pkg/resources"
)

const subjectStorage = "stored objects"

// examineStorage reports what the last rewrite has left, until a rewrite succeeds. It reports whether that is all that is wrong with
// the newest rollout.
func (d *diagnosis) examineStorage() (explainsRollout bool) {
	last := d.State.Rewrites.Last
	if !last.Failed() {
		return false
	}
	d.add(finding{Problem: Problem{Key: Key{Subject: subjectStorage}, Message: rollout.DescribeLeftovers(last, d.Quote), Next: []Remedy{retryRewrite()}}})
	return d.State.Rollouts[d.State.Head.Number].ReasonCode == resources.ReasonObjectsLeft
}
