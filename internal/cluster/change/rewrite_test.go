package change_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestARewriteIsARevisionExceptInASoak(t *testing.T) {
	c := bootstrap(t, base+"rollout: {soak: 1h}\n")
	assert.EqualValues(t, 2, c.changes(change.Rewrite{}).Revision.Rewrite)
	c.changes(change.Upgrade{To: v133})
	c.refuses(change.Rewrite{}, "will end with a rewrite")
}

func TestPreflightAsksWhatTheFirstMinorCannotRead(t *testing.T) {
	c := bootstrap(t, base)
	c.preflight = true
	c.Unreadable = func(_ context.Context, _ *config.Cluster, minor versions.Minor) ([]preflight.Finding, error) {
		return []preflight.Finding{{Subject: "an old object", Message: "removed in " + minor.String()}}, nil
	}
	c.refuses(change.Upgrade{To: v134}, "an old object: removed in 1.33")
}
