package diagnosis

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/resources"
)

func TestLeftoversAreAProblemOnlyIfTheyHaveFailedTheRollout(t *testing.T) {
	c := healthy(t)
	c.Quote = func(string) string { return "withheld" }
	c.State.Rewrites.Last.Left = []records.Leftover{{Resource: "widgets.example.com", Count: 1, Names: []string{"shop/a"}, Reason: "hunter2 is too short"}}
	c.State.Rollouts[2] = resources.RolloutSpec{Revision: 2, Phase: resources.PhaseComplete, ReasonCode: resources.ReasonObjectsLeft}
	assert.Empty(t, Diagnose(c.Facts))

	c.State.Rollouts[2] = resources.RolloutSpec{Revision: 2, Phase: resources.PhaseFailed, ReasonCode: resources.ReasonObjectsLeft}
	problems := Diagnose(c.Facts)
	require.Len(t, problems, 1)
	assert.Contains(t, problems[0].Message, "widgets.example.com shop/a (withheld)")
	assert.Equal(t, []Remedy{retryRewrite()}, problems[0].Next)
}
