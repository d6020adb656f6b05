package rollout

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/pkg/resources"
)

func TestManyDependentsOfOneKindHideNoOtherKind(t *testing.T) {
	fetch := resources.KeyDependent{Kind: "KeyFetch", Name: "n1", Reason: strings.Repeat("é", maxReason)}
	down := slices.Repeat([]resources.KeyDependent{{Kind: "Node", Name: "w", Blocks: true}}, 5000)
	bounded := BoundDependents(append([]resources.KeyDependent{fetch}, down...))
	assert.Len(t, bounded, storedDependents)
	assert.Equal(t, resources.KeyDependent{Kind: "Node", Reason: "and 4802 more", Blocks: true}, bounded[storedDependents-2])
	assert.Equal(t, "KeyFetch", bounded[storedDependents-1].Kind)
	assert.LessOrEqual(t, len(bounded[storedDependents-1].Reason), maxReason)
	assert.Equal(t, down[:3], BoundDependents(down[:3]))
}
