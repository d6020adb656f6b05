package clients

import (
	"context"
	"strings"
	"sync"

	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

// Survey probes every control-plane component on the online nodes, and finds out which instances lead. On offline nodes it
// probes only the controller manager and the scheduler, which may still hold a Lease.
func (c *Clients) Survey(ctx context.Context, state *records.ClusterState) rollout.Survey {
	survey := rollout.Survey{Unready: map[records.Slot]bool{}, Leading: map[records.Slot]bool{}, Unattended: map[records.Slot]bool{}}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, member := range state.Members {
		online := state.Online[member.Name]
		for _, name := range component.ControlPlane {
			if !member.Voter || (!online && !component.Elected(name)) {
				continue
			}
			asking.Go(func() {
				slot := records.Slot{Node: member.Name, Component: name}
				err := c.Ready(ctx, name, member.Address, state.Reports[member.Name].Components[name])
				leads := err == nil && component.Elected(name) && len(state.ControlPlane()) > 1 && c.Leads(ctx, name, member.Address)
				mu.Lock()
				defer mu.Unlock()
				survey.Unready[slot], survey.Leading[slot], survey.Unattended[slot] = err != nil, leads, err == nil && !online
			})
		}
	}
	survey.EtcdLeader, survey.EtcdVersions, _ = c.surveyEtcd(ctx) // if no member answers, none leads and none is healthy
	asking.Wait()
	return survey
}

// EtcdVersions returns the release that each member of etcd runs, by name. It is zero for a member that is not healthy.
func (c *Clients) EtcdVersions(ctx context.Context) (map[string]config.Version, error) {
	_, running, err := c.surveyEtcd(ctx)
	return running, err
}

func (c *Clients) surveyEtcd(ctx context.Context) (leader string, running map[string]config.Version, _ error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	members, err := c.Admin.Statuses(ctx)
	running = map[string]config.Version{}
	for _, member := range members {
		if member.Leader {
			leader = member.Name
		}
		var version config.Version
		if member.Healthy {
			release, _, _ := strings.Cut(member.Version, "-") // a vendor's suffix
			version, _ = config.ParseVersion(release)
		}
		running[member.String()] = version
	}
	return leader, running, err
}
