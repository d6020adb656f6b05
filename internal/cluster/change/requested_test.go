package change_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestPreflightAsksEveryNodeForRequestsAndNamesThoseThatDoNotAnswer(t *testing.T) {
	c := bootstrap(t, at("1.33.4"))
	state := c.withNodes(config.RoleControlPlane, map[string]records.Report{"n1": {}, "n2": {}})
	n2, then := state.Members["n2"], time.Now().Add(-time.Hour)
	n2.Address = netip.MustParseAddr("192.0.2.2")
	state.Members["n2"] = n2
	// n1 has only an API server, and n2 has only a daemon.
	c.APIServer = func(address netip.Addr) apiusage.Server {
		return func(_ context.Context, _ string, read func(io.Reader) error) error {
			if address == n2.Address {
				return errors.New("not listening")
			}
			return read(strings.NewReader(fmt.Sprintln("process_start_time_seconds", then.Unix())))
		}
	}
	c.APIUsage = func(_ context.Context, address netip.Addr) (apiusage.Record, error) {
		if address != n2.Address {
			return apiusage.Record{}, errors.New("too old")
		}
		use := apiusage.Use{API: apiusage.API{Group: "g", Version: "v1beta1", Resource: "rs"}, RemovedIn: 34, After: then, Before: then, Requests: 1}
		return apiusage.Record{Since: then, Uses: []apiusage.Use{use}}, nil
	}
	planner := c.Restricted(c.Loader, func(context.Context, *records.Revision) error { return nil })
	draft, err := planner.Draft(t.Context(), state, change.Request{Edit: change.Upgrade{To: v134}})
	require.NoError(t, err)
	for _, want := range []string{
		"skegd on n1 could not say .*too old", "API server on n2 could not say .*not listening", "g/v1beta1 rs: .* requested it at .*, on n2", "only since .* on n1, n2",
	} {
		assert.Regexp(t, want, strings.Join(draft.Warnings, "\n"))
	}
}
