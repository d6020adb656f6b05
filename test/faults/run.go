package faults

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/pkg/proc"
	"github.com/skeg-project/skeg/pkg/client"
)

const (
	// longWait bounds a wait for the cluster. It is no measure of speed.
	longWait = 5 * time.Minute
	// callTimeout is shorter than some faults, so that some outcomes are unknown.
	callTimeout = 4 * time.Second
	// preflightTimeout is for an upgrade, which runs the new binaries before it is accepted.
	preflightTimeout = 30 * time.Second
	pollStep         = 100 * time.Millisecond
)

// foreignFiles belong to the operator, but are in directories that skeg cleans up.
var foreignFiles = []string{"snapshots/mine.tar", "bin/mine/notes", "pki/mine.crt", "epoch-1/run/kube-scheduler/files/mine"}

// run is a job in progress.
type run struct {
	Job
	waitTimeout time.Duration
	nodes       []*node
	// api may use any node. Each of clients uses only its own node.
	api        *client.Client
	clients    map[*node]*client.Client
	kubeconfig *rest.Config
	configMaps typedcorev1.ConfigMapInterface
	// stopWatches is nil until there are watches.
	stopWatches context.CancelFunc

	mu      sync.Mutex
	history History
	running map[proc.ID]int // indexes of history.Processes
	holders map[string]string
}

// play runs a scenario. It returns with the history still locked, because the observers never stop.
func play(job Job) *History {
	s := job.Scenario
	r := &run{Job: job, waitTimeout: longWait, running: map[proc.ID]int{}, holders: map[string]string{}, clients: map[*node]*client.Client{}}
	r.history.Secrets = map[string]string{"the value of a Secret": secretValue, "the value of a variable": secretEnv}
	r.history.Texts, r.history.Timed = map[string]string{}, s.Timed
	for n := range nodeCount {
		r.nodes = append(r.nodes, newNode(job, n+1))
	}
	go func() {
		for range time.Tick(scanEvery) {
			r.scan()
		}
	}()
	go r.watchAddress()
	r.createCluster()
	r.plantCanaries()
	r.waitTimeout = cmp.Or(s.Patience, longWait)

	if len(s.Calm) > 0 {
		r.calm(s.Calm)
	}
	for _, f := range s.Failovers {
		r.failover(f)
	}
	for _, c := range s.Settled {
		r.change(c)
		r.converge()
	}
	if s.Rotation != nil {
		r.rotate(*s.Rotation)
	}
	var storm sync.WaitGroup
	for _, c := range s.Changes {
		storm.Go(func() { time.Sleep(c.At); r.change(c) })
	}
	var faults sync.WaitGroup
	for _, f := range s.Faults {
		faults.Go(func() { time.Sleep(f.At); r.inject(f) })
	}
	if faults.Wait(); s.Blackout != 0 {
		r.blackout(r.nodes[s.Blackout-1])
	}
	storm.Wait()
	r.finish()
	return &r.history
}

func (r *run) record(add func(*History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	add(&r.history)
}

// note records text that skeg has shown.
func (r *run) note(where, text string) { r.record(func(h *History) { h.Texts[where] += text + "\n" }) }

func callContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), callTimeout)
}

// within waits for a state, and reports whether it was reached.
func within(limit time.Duration, reached func() bool) bool {
	for deadline := time.Now().Add(limit); !reached(); time.Sleep(pollStep) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// retry repeats a call until it succeeds, and returns the last error if it never does.
func (r *run) retry(call func(context.Context) error) (err error) {
	within(r.waitTimeout, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		err = call(ctx)
		return err == nil
	})
	return err
}

func (r *run) auditLog() string { return filepath.Join(r.Dir, "audit.log") }

// ctl runs skegctl until it succeeds, and returns its standard output.
func (r *run) ctl(args ...string) (output string) {
	must(r.retry(func(ctx context.Context) error {
		command := exec.CommandContext(ctx, r.Skegctl, append([]string{"--skegconfig", r.nodes[0].path("skegconfig")}, args...)...)
		var complaint strings.Builder
		command.Stderr = &complaint
		data, err := command.Output()
		if output = string(data); err != nil {
			return fmt.Errorf("%s: %w: %s", command, err, &complaint)
		}
		return nil
	}))
	return output
}

// calm injects daemon faults while nothing else happens, and waits until the cluster has converged again.
func (r *run) calm(faults []Injection) {
	calm := Calm{Span: Span{From: time.Now()}}
	stop := r.probeKubernetes(&calm)
	r.ctl("patch", "-p", string(Change{Write: Settings{Token: firstToken}}.patch()))
	for _, f := range faults {
		r.inject(f)
	}
	r.converge()
	stop()
	calm.To = time.Now()
	r.record(func(h *History) { h.Calms = append(h.Calms, calm) })
}
