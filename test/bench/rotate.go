package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// neededRestarts is in how many phases of a rotation each component has to read keys again.
var neededRestarts = map[config.ComponentName]int{
	config.ComponentEtcd: 2, config.ComponentAPIServer: 3, config.ComponentControllerManager: 3, config.ComponentScheduler: 2,
}

func benchRotate(ctx context.Context, o *options) (table, error) {
	var rotations, rolls samples
	most, runs := map[config.ComponentName]int{}, o.runsOr(slowRuns)
	err := o.withCluster(ctx, 3, rollSettings, func(c *cluster) error {
		return alternate(ctx, runs, func() error {
			defer rolls.since(time.Now())
			return c.skegctl(ctx, "patch", "-p", fmt.Sprintf("{etcd: %s, apiServer: %[1]s, controllerManager: %[1]s, scheduler: %[1]s}",
				fmt.Sprintf(`{env: {ROLL: "%d"}}`, len(rolls))))
		}, func() error {
			started, err := c.rotate(ctx, &rotations)
			for i, pids := range started {
				most[i.component] = max(most[i.component], len(pids)-1)
			}
			return err
		})
	})
	if err != nil {
		return table{}, err
	}
	rows := []row{within("`rotate all`, against one roll of all components", rotations.median(), rolls.median(), 4)}
	for _, name := range component.ControlPlane {
		if needed, ok := neededRestarts[name]; ok {
			rows = append(rows, atMost("Restarts of "+string(name), most[name], needed, showCount))
		}
	}
	return table{rows: rows, note: fmt.Sprintf("%d runs of each, in turn, on one cluster of three nodes without kubelets. "+
		"Restarts are the most new processes that any node had in any run.", runs)}, nil
}

type instance struct {
	node      string
	component config.ComponentName
}

// rotate times a rotation of all keys, and returns the processes that each instance had. Counting those includes a restart that skeg
// did not plan.
func (c *cluster) rotate(ctx context.Context, took *samples) (map[instance]map[int]bool, error) {
	pids := map[instance]map[int]bool{}
	for _, n := range c.nodes(3) {
		processes, err := c.components(ctx, n)
		if err != nil {
			return nil, err
		}
		for name, process := range processes {
			pids[instance{n.name, name}] = map[int]bool{process.PID: true}
		}
	}
	// The watches begin after the command, because only the credential that it saves outlasts the rotation.
	began := time.Now()
	if err := c.skegctl(ctx, "rotate", "all", "--no-wait"); err != nil {
		return nil, err
	}
	watching, stop := context.WithCancel(ctx)
	var watches errgroup.Group
	var mu sync.Mutex
	for _, n := range c.nodes(3) {
		watches.Go(func() error {
			return c.watchProcesses(watching, n, func(name config.ComponentName, pid int) {
				mu.Lock()
				defer mu.Unlock()
				pids[instance{n.name, name}][pid] = true
			})
		})
	}
	err := c.skegctl(ctx, "rollout", "status", "--wait")
	took.since(began)
	stop()
	return pids, errors.Join(err, watches.Wait())
}

// watchProcesses calls see with each process that a node reports, until ctx ends.
func (c *cluster) watchProcesses(ctx context.Context, n node, see func(config.ComponentName, int)) error {
	api, err := c.connect(n)
	if err != nil {
		return err
	}
	defer api.Close()
	for event, err := range client.Watch[resources.ServiceSpec](ctx, api) {
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		case event.Resource != nil && event.Resource.Value().PID != 0:
			see(config.ComponentName(event.Resource.Metadata().ID()), event.Resource.Value().PID)
		}
	}
	return nil
}
