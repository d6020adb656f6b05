package controlplane

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/executor"
	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	handOverTimeout = 5 * time.Second
	// failureLines and failureLineLength bound what a failure carries into etcd.
	failureLines      = 12
	failureLineLength = 600
)

// Runner gives the static pods to the executor. Before etcd is replaced it calls handOver, to spare the cluster an election.
func Runner(e executor.Executor, handOver func(context.Context) error) reconcile.Controller {
	ensured := map[config.ComponentName]string{}
	return reconcile.Controller{
		ID:     "controlplane.Runner",
		Reads:  []reconcile.Kind{reconcile.Of[resources.StaticPodSpec]()},
		Writes: []reconcile.Kind{reconcile.Of[unlisted.Process]()},
		Signal: e.Changed(),
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (_ time.Duration, err error) {
			for _, name := range plan.Components {
				pod, ok := reconcile.Get[resources.StaticPodSpec](ctx, rt, name)
				if !ok {
					continue
				}
				if ensured[name] != pod.Hash {
					if old, _ := e.Status(string(name)); name == config.ComponentEtcd && old.State == executor.Running && old.Hash != pod.Hash {
						ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
						if err := handOver(ctx); err != nil {
							rt.Log.Warn("restarting etcd without handing its leadership over", zap.Error(err))
						}
						cancel()
					}
					e.Ensure(executor.Spec{Hash: pod.Hash, Pod: &pod.Pod, Files: pod.Files})
					ensured[name] = pod.Hash
				}
				status, _ := e.Status(string(name))
				err = errors.Join(err, reconcile.Put(ctx, rt, name, unlisted.Process{Status: status, Wanted: pod.Hash}))
			}
			return 0, err
		}),
	}
}

// LastLines returns the end of a component's log, short enough to go with a failure.
func LastLines(ctx context.Context, e executor.Executor, name config.ComponentName) []string {
	var log strings.Builder
	if err := e.Logs(ctx, string(name), failureLines, false, &log); err != nil {
		return []string{"the log cannot be read: " + err.Error()}
	}
	var lines []string
	for line := range strings.Lines(log.String()) {
		if line = strings.TrimSpace(line); len(line) > failureLineLength {
			line = line[:failureLineLength] + "…"
		}
		if line != "" {
			lines = append(lines, strings.ToValidUTF8(line, "?"))
		}
	}
	return lines
}
