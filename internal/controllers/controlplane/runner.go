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
	// headStart is how long, at boot, the API server's clients wait for it. Until it is ready they only take its CPU.
	headStart       = 15 * time.Second
	handOverTimeout = 5 * time.Second
	// failureLines and failureLineLength bound what a failure carries into etcd.
	failureLines      = 12
	failureLineLength = 600
)

// Runner gives the static pods to the executor. Before etcd is replaced it calls handOver, to spare the cluster an election.
func Runner(e executor.Executor, handOver func(context.Context) error) reconcile.Controller {
	ensured := map[config.ComponentName]string{}
	booted := time.Now()
	return reconcile.Controller{
		ID:     "controlplane.Runner",
		Reads:  []reconcile.Kind{reconcile.Of[resources.StaticPodSpec](), reconcile.Of[resources.ServiceSpec]()},
		Writes: []reconcile.Kind{reconcile.Of[unlisted.Process]()},
		Signal: e.Changed(),
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (again time.Duration, err error) {
			apiServer, _ := reconcile.Get[resources.ServiceSpec](ctx, rt, config.ComponentAPIServer)
			for _, name := range plan.Everything {
				pod, ok := reconcile.Get[resources.StaticPodSpec](ctx, rt, name)
				if !ok {
					continue
				}
				old, _ := e.Status(string(name))
				client := name == config.ComponentControllerManager || name == config.ComponentScheduler
				if wait := headStart - time.Since(booted); client && wait > 0 && ensured[name] == "" && old.PID == 0 && !apiServer.Healthy && apiServer.Failures == 0 {
					again = wait
					continue
				}
				if ensured[name] != pod.Hash {
					if name == config.ComponentEtcd && old.State == executor.Running && old.Hash != pod.Hash {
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
			return again, err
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
