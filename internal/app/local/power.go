//go:build linux

package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/executor/process"
	"github.com/skeg-project/skeg/internal/pkg/proc"
)

const daemonTimeout = time.Minute

// Stop powers a node off: its daemon and its components are killed.
func Stop(ctx context.Context, dir, name string) error {
	c, err := open(dir)
	if err != nil {
		return err
	}
	n, err := c.find(name)
	if err != nil {
		return err
	}
	return n.powerOff(ctx)
}

// Start powers a node on, or starts its stopped daemon, and returns once the daemon answers. It does not wait for
// health, which may depend on other nodes that are still off.
func Start(ctx context.Context, dir, name string, progress func(string)) error {
	c, err := open(dir)
	if err != nil {
		return err
	}
	n, err := c.find(name)
	if err != nil {
		return err
	}
	progress("starting " + n.name)
	return errors.Join(c.startFront(), c.powerOn(ctx, n))
}

// Down powers every node off. With destroy it also deletes the cluster. It succeeds if there is no cluster.
func Down(ctx context.Context, dir string, destroy bool) error {
	c, exists, err := load(dir)
	if err != nil || !exists {
		return err
	}
	return c.down(ctx, destroy)
}

func (c *cluster) down(ctx context.Context, destroy bool) error {
	errs := []error{c.Front.Stop(ctx, 0)}
	for _, n := range c.slots() {
		errs = append(errs, n.powerOff(ctx))
	}
	if err := errors.Join(errs...); err != nil || !destroy {
		return err
	}
	return c.destroy()
}

func (n node) powerOff(ctx context.Context) error {
	if pid, running := n.dir.Daemon(); running {
		if daemon, err := proc.Find(pid); err == nil {
			if err := daemon.Stop(ctx, 0); err != nil {
				return fmt.Errorf("stopping skegd on %s: %w", n.name, err)
			}
		}
	}
	var errs []error
	for _, epoch := range n.dir.Epochs() {
		errs = append(errs, process.StopAll(ctx, epoch.Run(), false))
	}
	return errors.Join(errs...)
}

func (c *cluster) powerOn(ctx context.Context, n node) error {
	ctx, cancel := context.WithTimeout(ctx, daemonTimeout)
	defer cancel()
	ctx, exited := context.WithCancelCause(ctx)
	defer exited(nil)
	if _, running := n.dir.Daemon(); !running {
		skegd, err := FindSkegd()
		if err != nil {
			return err
		}
		command, err := spawn(n.dir.DaemonLog(), skegd, "run", "--state-dir", string(n.dir),
			"--front-config", c.path(frontConfig), "--front-listen", c.front().String())
		if err != nil {
			return err
		}
		go func() {
			_ = command.Wait() // the log explains more than the exit status
			exited(fmt.Errorf("%s did not start: %s", n.name, lastLine(n.dir.DaemonLog())))
		}()
	}
	api, err := c.connect(n)
	if err != nil {
		return err
	}
	defer api.Close()
	if _, err = api.Cluster().Version(ctx, &skegv1.VersionRequest{}, grpc.WaitForReady(true)); err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// startFront starts the balancer at the cluster's endpoint, unless it is running. The nodes write the API servers'
// addresses to its configuration file.
func (c *cluster) startFront() error {
	if c.Front.Alive() {
		return nil
	}
	skegd, err := FindSkegd()
	if err != nil {
		return err
	}
	link := c.path(staticpod.BalancerCommand)
	if err := errors.Join(setup.CheckPorts(c.front()), os.RemoveAll(link), os.Symlink(skegd, link)); err != nil {
		return err
	}
	command, err := spawn(c.path(frontLog), link, c.path(frontConfig))
	if err != nil {
		return err
	}
	if c.Front, err = proc.Find(command.Process.Pid); err != nil {
		return fmt.Errorf("the balancer did not start: %s", lastLine(c.path(frontLog)))
	}
	return c.file().Write(c.record)
}

// spawn starts a process that outlives this one and its terminal.
func spawn(log, program string, args ...string) (*exec.Cmd, error) {
	output, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	command := exec.Command(program, args...)
	command.Stdout, command.Stderr, command.SysProcAttr = output, output, &syscall.SysProcAttr{Setsid: true}
	return command, command.Start()
}

func lastLine(path string) string {
	data, _ := os.ReadFile(path)
	text := strings.TrimSpace(string(data))
	return text[strings.LastIndexByte(text, '\n')+1:]
}
