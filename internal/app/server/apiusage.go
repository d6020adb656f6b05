package server

import (
	"context"

	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/node/statedir"
)

// APIUsage gives this node's record to the daemon that runs preflight.
func (s *server) APIUsage(context.Context, *peerpb.APIUsageRequest) (*peerpb.APIUsageResponse, error) {
	record, err := statedir.Encode(s.Usage.Record())
	return &peerpb.APIUsageResponse{Record: record}, err
}
