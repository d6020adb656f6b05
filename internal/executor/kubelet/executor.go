// Package kubelet runs components as static pods, under a kubelet that something else keeps running.
//
// It learns what runs from the container runtime and the containers' log files, so it needs no API server.
// It pulls images, and writes only these:
//
//	ManifestDir/NAME.yaml  the pod, as the kubelet reads it
//	Dir/NAME/record.json   how often it has been restarted
//	Dir/NAME/files/ID/     the working directory of one hash
package kubelet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/cri"
	"github.com/skeg-project/skeg/internal/executor"
)

// adoptTimeout is how long a runtime that hangs may hold New up.
const adoptTimeout = 2 * time.Second

// Options configure an Executor.
type Options struct {
	// ManifestDir is the kubelet's staticPodPath. Other people's pods may be in it.
	ManifestDir string
	// Dir is an absolute path for the executor's own files. Only one executor may use it at a time.
	Dir string
	// Node is the kubelet's node name.
	Node string
	// Runtime is the kubelet's. The caller closes it.
	Runtime *cri.Runtime
	// Logger may be nil.
	Logger *zap.Logger

	// pickUp replaces defaultPickUp in tests.
	pickUp time.Duration
}

// Executor implements executor.Executor.
type Executor struct {
	options Options
	changed chan struct{}
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	components map[string]*component
}

var _ executor.Executor = (*Executor)(nil)

// New adopts the pods that were placed from options.Dir. It changes none until Ensure is called, and needs no runtime yet.
func New(options Options) (*Executor, error) {
	if options.Logger == nil {
		options.Logger = zap.NewNop()
	}
	if !filepath.IsAbs(options.Dir) || options.Node == "" || options.Runtime == nil {
		return nil, errors.New("running static pods needs an absolute directory, a node name and a container runtime")
	}
	if err := errors.Join(os.MkdirAll(options.Dir, 0o700), os.MkdirAll(options.ManifestDir, 0o700)); err != nil {
		return nil, fmt.Errorf("prepare to run static pods: %w", err)
	}
	homes, err := homesIn(options)
	if err != nil {
		return nil, err
	}

	e := &Executor{options: options, changed: make(chan struct{}, 1), components: map[string]*component{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	ctx, cancel := context.WithTimeout(e.ctx, adoptTimeout)
	defer cancel()
	for _, home := range homes {
		c := e.newComponent(home.name)
		c.adopt(ctx)
		e.running.Go(c.run)
	}
	return e, nil
}

// Ensure implements executor.Executor.
func (e *Executor) Ensure(spec executor.Spec) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return
	}
	c, known := e.components[spec.Pod.Name]
	if !known {
		c = e.newComponent(spec.Pod.Name)
		e.running.Go(c.run)
	}
	c.want(spec)
}

// Status implements executor.Executor. While the runtime is down it tells what was last seen, and says so in Reason.
func (e *Executor) Status(name string) (executor.Status, bool) {
	c := e.component(name)
	if c == nil {
		return executor.Status{}, false
	}
	return c.status(), true
}

// Changed implements executor.Executor.
func (e *Executor) Changed() <-chan struct{} { return e.changed }

// Logs implements executor.Executor. Following also ends at Close.
func (e *Executor) Logs(ctx context.Context, name string, tail int, follow bool, w io.Writer) error {
	c := e.component(name)
	if c == nil {
		return fmt.Errorf("no component named %q runs on this node", name)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	if err := c.logs(ctx, tail, follow, w); err != nil {
		return fmt.Errorf("read the log of %s: %w", name, err)
	}
	return nil
}

// Close implements executor.Executor. The kubelet finishes a replacement that is under way.
func (e *Executor) Close() {
	e.mu.Lock()
	e.cancel()
	e.mu.Unlock()
	e.running.Wait()
}

func (e *Executor) component(name string) *component {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.components[name]
}

func (e *Executor) newComponent(name string) *component {
	c := &component{
		ctx:     e.ctx,
		home:    home{e.options, name},
		logger:  e.options.Logger.With(zap.String("component", name)),
		changed: e.changed,
		wake:    make(chan struct{}, 1),
		goal:    newGoal(e.ctx, executor.Spec{}),
		current: executor.Status{State: executor.Starting},
	}
	e.components[name] = c
	return c
}
