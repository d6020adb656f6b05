package e2e

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/stretchr/testify/require"
)

// command is a program that has been started.
type command struct {
	*exec.Cmd
	stdout, stderr transcript
	done           chan struct{}
	code           int
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(data)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

func (c cluster) built(name string) string {
	path, err := filepath.Abs(filepath.Join("..", "..", "bin", name))
	require.NoError(c.t, err)
	return path
}

// spawn starts a program with the cluster's credentials in its environment. It is killed when the test ends.
func (c cluster) spawn(program string, args ...string) *command {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	run := &command{Cmd: exec.CommandContext(ctx, program, args...), done: make(chan struct{})}
	run.Stdout, run.Stderr = &run.stdout, &run.stderr
	run.Env = append(os.Environ(), "SKEGCONFIG="+filepath.Join(c.dir, "skegconfig"), "TALOSCONFIG="+filepath.Join(c.dir, "skegconfig"),
		"KUBECONFIG="+filepath.Join(c.dir, "kubeconfig"), "KUBECACHEDIR="+filepath.Join(filepath.Dir(c.dir), "kubecache"))
	require.NoError(c.t, run.Start(), "`make test-e2e` builds and installs what these tests run")
	go func() {
		defer close(run.done)
		_ = run.Wait() // the status is in code
		run.code = run.ProcessState.ExitCode()
	}()
	c.t.Cleanup(func() {
		cancel()
		<-run.done
	})
	return run
}

func (run *command) wait() *command {
	<-run.done
	return run
}

func (run *command) output() string { return run.stdout.String() + run.stderr.String() }

func (c cluster) expect(code int, run *command) *command {
	c.t.Helper()
	require.Equal(c.t, code, run.wait().code, "%s\n%s", strings.Join(run.Args, " "), run.output())
	return run
}

func (c cluster) background(args ...string) *command { return c.spawn(c.built("skegctl"), args...) }

func (c cluster) try(args ...string) *command { return c.background(args...).wait() }

// ctl runs skegctl, which must succeed, and returns its standard output.
func (c cluster) ctl(args ...string) string {
	c.t.Helper()
	return c.expect(0, c.background(args...)).stdout.String()
}

// refused runs skegctl, which must exit with code, and returns all that it said.
func (c cluster) refused(code int, args ...string) string {
	c.t.Helper()
	return c.expect(code, c.background(args...)).output()
}

func (c cluster) skegd(code int, args ...string) string {
	c.t.Helper()
	return c.expect(code, c.spawn(c.built("skegd"), args...)).output()
}

func (c cluster) tryKubectl(args ...string) *command {
	return c.spawn(kubectlPath(c.t), args...).wait()
}

func (c cluster) kubectl(args ...string) string {
	c.t.Helper()
	return c.expect(0, c.tryKubectl(args...)).stdout.String()
}

// value returns a ConfigMap's key, or "" if there is no such ConfigMap.
func (c cluster) value(name string) string {
	return c.tryKubectl("get", "configmap", name, "--ignore-not-found", "-o", "jsonpath={.data.key}").stdout.String()
}

func (c cluster) awaitOutput(run *command, text string) {
	c.t.Helper()
	c.eventually(func() bool { return strings.Contains(run.stdout.String(), text) }, "%q in the output of %v:\n%s%s", text, run.Args, &run.stdout, &run.stderr)
}
