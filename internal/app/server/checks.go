package server

import (
	"context"
	"slices"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

// previewChecks returns a warning for each of a revision's checks that does not hold now.
//
// For a planner, it evaluates only the checks that an admin has stored. The result of a planner's own check would answer any
// question about any object, Secrets included.
func (s *server) previewChecks(ctx context.Context, state *records.ClusterState, next *records.Revision, planner bool) (warnings []string) {
	var checks []config.Check
	for _, check := range next.Config.Rollout.Checks.Items() {
		if planner && !slices.Contains(state.Head.Config.Rollout.Checks.Items(), check) {
			warnings = append(warnings, "check "+check.Name+" is new or changed, and only an admin's plan evaluates such a check")
		} else {
			checks = append(checks, check)
		}
	}
	return append(warnings, s.unmetChecks(ctx, state, checks)...)
}

// tryNewChecks returns a warning for each check that a revision adds or changes, and that does not hold now. Otherwise a mistake
// in a check would show only in the next rollout that has steps.
func (s *server) tryNewChecks(ctx context.Context, state *records.ClusterState, next *records.Revision) []string {
	return s.unmetChecks(ctx, state, slices.DeleteFunc(slices.Clone(next.Config.Rollout.Checks.Items()), func(check config.Check) bool {
		return slices.Contains(state.Head.Config.Rollout.Checks.Items(), check)
	}))
}

func (s *server) unmetChecks(ctx context.Context, state *records.ClusterState, checks []config.Check) (warnings []string) {
	if len(checks) == 0 {
		return nil
	}
	if !anyAPIServer(state) {
		return []string{"the checks were not evaluated, because no API server is healthy"}
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	for _, check := range s.Checks.Unmet(ctx, checks) {
		warnings = append(warnings, check.String())
	}
	return warnings
}
