package relay_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/internal/relay"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestAWorkerIsToldWhereToServeMetrics(t *testing.T) {
	view := store.NewView()
	view.Head = &store.Revision{Config: config.Cluster{Metrics: config.Metrics{Port: 10270}}}
	assert.EqualValues(t, 10270, relay.BriefOf(view).View(store.Member{}, nil).Head.Config.Metrics.Port)
}
