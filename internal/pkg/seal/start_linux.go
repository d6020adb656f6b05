package seal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Process is a sealed program.
type Process struct {
	wait func() error

	// dialing keeps each answer on control with its question.
	dialing sync.Mutex
	control *net.UnixConn
}

// Supported returns nil, because this is Linux. Only Start can tell whether the machine allows a seal.
func Supported() error { return nil }

// Start returns once the seal has been verified and the program runs. When ctx ends, everything in the seal is killed.
func Start(ctx context.Context, spec Spec, output io.Writer) (*Process, error) {
	outside, err := namespaceIDs()
	if err != nil {
		return nil, unavailable(err)
	}
	encoded, err := json.Marshal(job{spec, outside})
	if err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "control")
	control, err := unixConn(pair[0])
	if err != nil {
		return nil, errors.Join(err, theirs.Close())
	}
	command := exec.CommandContext(ctx, "/proc/self/exe")
	command.Args, command.Env = []string{initName, string(encoded)}, []string{}
	command.Stdout, command.Stderr, command.ExtraFiles = output, output, []*os.File{theirs}
	command.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWIPC,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		Setsid:      true,
	}
	err = command.Start()
	theirs.Close()
	if err != nil {
		control.Close()
		return nil, errors.Join(ctx.Err(), unavailable(fmt.Errorf("creating namespaces: %w", errors.Unwrap(err))))
	}
	p := &Process{control: control, wait: sync.OnceValue(func() error {
		defer control.Close()
		return command.Wait()
	})}
	if _, err := receive(control); err != nil {
		_ = p.Wait() // the first process exits after it has sent its error
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, unavailable(err)
	}
	return p, nil
}

// Wait returns once the program has exited, and no process is left in the seal. An *exec.ExitError has the program's status.
func (p *Process) Wait() error { return p.wait() }

// Dial opens a TCP connection to an address in the seal. On loopback that succeeds or fails at once.
func (p *Process) Dial(_ context.Context, address string) (net.Conn, error) {
	p.dialing.Lock()
	defer p.dialing.Unlock()
	if _, err := p.control.Write([]byte(address)); err != nil {
		return nil, err
	}
	socket, err := receive(p.control)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	return net.FileConn(socket)
}

// remedies has the settings that withhold user namespaces from ordinary users.
var remedies = []struct{ setting, blocking, advice string }{
	{"user/max_user_namespaces", "0", "User namespaces are off. Turn them on with 'sysctl -w user.max_user_namespaces=15000'."},
	{"kernel/unprivileged_userns_clone", "0", "Only root may create user namespaces. Allow them with 'sysctl -w kernel.unprivileged_userns_clone=1'."},
	{"kernel/apparmor_restrict_unprivileged_userns", "1", "AppArmor restricts user namespaces. Give this program a profile with the rule 'userns,', " +
		"or lift the restriction with 'sysctl -w kernel.apparmor_restrict_unprivileged_userns=0'."},
}

func unavailable(cause error) error {
	advice := "A seal needs Linux 5.12 or later, user namespaces, and a directory from which programs may run. Most containers forbid user namespaces."
	for _, remedy := range remedies {
		if value, _ := os.ReadFile("/proc/sys/" + remedy.setting); strings.TrimSpace(string(value)) == remedy.blocking {
			advice = remedy.advice
			break
		}
	}
	return fmt.Errorf("%w: %w\n%s", ErrUnavailable, cause, advice)
}
