package rollout

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

func TestResultsBelongToTheRoundInWhichTheirEvaluationBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var evaluations atomic.Int32
		c := checker{ended: func() {}, unmet: func(context.Context, []config.Check) []resources.UnmetCheck {
			evaluations.Add(1)
			time.Sleep(time.Second)
			return nil
		}}
		first, second := rollout.CheckRound{Revision: 2}, rollout.CheckRound{Revision: 2, Round: 1}
		c.follow(t.Context(), first, nil)
		time.Sleep(checkPause + 1500*time.Millisecond) // the second evaluation is half done
		assert.Equal(t, first, c.results().Of)

		c.follow(t.Context(), second, nil)
		time.Sleep(900 * time.Millisecond)
		assert.Zero(t, c.results())
		time.Sleep(200 * time.Millisecond)
		assert.Equal(t, second, c.results().Of)

		c.follow(t.Context(), rollout.CheckRound{}, nil)
		time.Sleep(time.Hour)
		assert.Zero(t, c.results())
		assert.EqualValues(t, 3, evaluations.Load())
	})
}
