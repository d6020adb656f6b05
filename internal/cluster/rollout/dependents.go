package rollout

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/pkg/resources"
)

// A rollout's record lists at most storedDependents dependents, each with a reason of at most maxReason bytes.
const storedDependents, maxReason = 200, 300

// BoundDependents returns the dependents as they are stored and shown, with those that block first. If there are too many, the
// longest runs of one kind end in a count. So a fleet that is down cannot hide the fetch of a key.
func BoundDependents(all []resources.KeyDependent) (bounded []resources.KeyDependent) {
	type group struct {
		kind   string
		blocks bool
	}
	var order []group
	groups := map[group][]resources.KeyDependent{}
	for _, blocks := range []bool{true, false} {
		for _, d := range all {
			g := group{d.Kind, blocks}
			if d.Blocks != blocks {
				continue
			}
			if groups[g] == nil {
				order = append(order, g)
			}
			if len(d.Reason) > maxReason {
				d.Reason = strings.ToValidUTF8(d.Reason[:maxReason-len("…")], "") + "…"
			}
			groups[g] = append(groups[g], d)
		}
	}
	total := func(limit int) (sum int) {
		for members := range maps.Values(groups) {
			sum += min(len(members), limit)
		}
		return sum
	}
	limit := storedDependents
	for limit > 1 && total(limit) > storedDependents {
		limit--
	}
	for _, g := range order {
		members := groups[g]
		if len(members) > limit {
			more := resources.KeyDependent{Kind: g.kind, Reason: fmt.Sprintf("and %d more", len(members)-limit+1), Blocks: g.blocks}
			members = append(slices.Clip(members[:limit-1]), more)
		}
		bounded = append(bounded, members...)
	}
	return bounded
}
