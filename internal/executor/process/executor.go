// Package process runs static pods as detached processes, which a restarted daemon adopts again.
//
// It writes only below its two directories, and signals only processes that were started from them:
//
//	Dir/NAME/record.json  which process runs, and with which hash
//	Dir/NAME/lock         locked for as long as that process lives
//	Dir/NAME/files/       its working directory
//	LogDir/NAME.log       its output, with older output in NAME.log.1 and so on
package process

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/executor"
)

// Options configure an Executor.
type Options struct {
	// Dir holds the executor's records. Only one executor may use it at a time.
	Dir string
	// LogDir holds the components' output.
	LogDir string
	// Resolve finds the executable for the pod's command. It is called before every start, while the old instance
	// still runs, and may be slow. Its context ends when the pod is no longer wanted.
	Resolve func(ctx context.Context, pod *corev1.Pod) (path string, err error)
	// Logger may be nil.
	Logger *zap.Logger
}

// Executor implements executor.Executor with one supervisor for each component.
type Executor struct {
	options Options
	changed chan struct{}
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu          sync.Mutex
	supervisors map[string]*supervisor
}

var _ executor.Executor = (*Executor)(nil)

// New adopts the processes that run from options.Dir. It starts nothing until Ensure is called.
func New(options Options) (*Executor, error) {
	if options.Logger == nil {
		options.Logger = zap.NewNop()
	}
	if err := errors.Join(os.MkdirAll(options.Dir, 0o700), os.MkdirAll(options.LogDir, 0o700)); err != nil {
		return nil, fmt.Errorf("prepare to run processes: %w", err)
	}
	hideInheritedFiles()
	names, err := componentsIn(options.Dir)
	if err != nil {
		return nil, err
	}

	e := &Executor{options: options, changed: make(chan struct{}, 1), supervisors: map[string]*supervisor{}}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	for _, name := range names {
		s := e.newSupervisor(name)
		if err := s.adopt(); err != nil {
			e.Close()
			return nil, fmt.Errorf("adopt %s: %w", name, err)
		}
		e.running.Go(s.run)
	}
	e.running.Go(e.rotateLogs)
	return e, nil
}

// Ensure implements executor.Executor.
func (e *Executor) Ensure(spec executor.Spec) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return
	}
	s, known := e.supervisors[spec.Pod.Name]
	if !known {
		s = e.newSupervisor(spec.Pod.Name)
		e.running.Go(s.run)
	}
	s.want(spec)
}

// Status implements executor.Executor.
func (e *Executor) Status(name string) (executor.Status, bool) {
	s := e.supervisor(name)
	if s == nil {
		return executor.Status{}, false
	}
	return s.status(), true
}

// Changed implements executor.Executor.
func (e *Executor) Changed() <-chan struct{} { return e.changed }

// Logs implements executor.Executor. Following also ends at Close.
func (e *Executor) Logs(ctx context.Context, name string, tail int, follow bool, w io.Writer) error {
	s := e.supervisor(name)
	if s == nil || executor.CheckName(name) != nil {
		return fmt.Errorf("no component named %q runs on this node", name)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()
	if err := s.output.stream(ctx, tail, follow, w); err != nil {
		return fmt.Errorf("read the log of %s: %w", name, err)
	}
	return nil
}

// Close implements executor.Executor. A graceful stop that is under way is finished by the next executor.
func (e *Executor) Close() {
	e.mu.Lock()
	e.cancel()
	e.mu.Unlock()
	e.running.Wait()
}

func (e *Executor) supervisor(name string) *supervisor {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.supervisors[name]
}

func (e *Executor) newSupervisor(name string) *supervisor {
	s := &supervisor{
		ctx:     e.ctx,
		home:    home(filepath.Join(e.options.Dir, name)),
		output:  &logFile{path: filepath.Join(e.options.LogDir, name+".log")},
		resolve: e.options.Resolve,
		logger:  e.options.Logger.With(zap.String("component", name)),
		changed: e.changed,
		goal:    newGoal(e.ctx, executor.Spec{}),
		current: executor.Status{State: executor.Starting},
	}
	e.supervisors[name] = s
	return s
}

func (e *Executor) rotateLogs() {
	ticker := time.NewTicker(rotateInterval)
	defer ticker.Stop()
	for {
		select {
		case <-e.ctx.Done():
			return
		case <-ticker.C:
		}
		e.mu.Lock()
		supervisors := maps.Clone(e.supervisors)
		e.mu.Unlock()
		for name, s := range supervisors {
			if executor.CheckName(name) != nil {
				continue
			}
			if err := s.output.rotateAbove(maxLogSize); err != nil {
				s.logger.Warn("cannot rotate the log", zap.Error(err))
			}
		}
	}
}

// StopAll stops every process that runs from dir. No executor may be using dir.
//
// It stops one at a time in reverse order of name, so that the kube-* components still have etcd
// and the balancer while they shut down.
func StopAll(ctx context.Context, dir string, graceful bool) error {
	names, err := componentsIn(dir)
	if err != nil {
		return err
	}
	var errs []error
	for _, name := range slices.Backward(names) {
		if err := home(filepath.Join(dir, name)).stop(ctx, graceful); err != nil {
			errs = append(errs, fmt.Errorf("stop %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func componentsIn(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list components: %w", err)
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && executor.CheckName(entry.Name()) == nil {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}
