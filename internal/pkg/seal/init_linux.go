package seal

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"
)

const (
	// initName is the name under which a program that links this package runs as the first process of a seal.
	initName  = "skeg-seal"
	controlFD = 3
)

// job is the argument of the first process.
type job struct {
	Spec
	// Outside has the IDs of the caller's namespaces, by kind.
	Outside map[string]string
}

func init() {
	if len(os.Args) == 2 && os.Args[0] == initName {
		os.Exit(runInit(os.Args[1]))
	}
}

// runInit is the first process. When it returns, the kernel kills every other process in the seal.
func runInit(encoded string) (status int) {
	control, err := unixConn(controlFD)
	if err != nil {
		return 1
	}
	program, err := sealAndStart(encoded)
	if answer(control, nil, err) != nil || err != nil {
		return 1
	}
	ended := make(chan int)
	go func() {
		serveDials(control)
		ended <- 1
	}()
	go func() {
		_ = program.Wait() // the status is passed on
		ended <- program.ProcessState.ExitCode()
	}()
	return <-ended
}

func sealAndStart(encoded string) (*exec.Cmd, error) {
	var j job
	if err := json.Unmarshal([]byte(encoded), &j); err != nil {
		return nil, err
	}
	// This comes first, since the later steps would change the machine if they ran in its own namespaces.
	if err := verifyNamespaces(j.Outside); err != nil {
		return nil, err
	}
	if err := enterRoot(j.Root, j.Files); err != nil {
		return nil, err
	}
	if err := raiseLoopback(); err != nil {
		return nil, fmt.Errorf("bringing loopback up: %w", err)
	}
	if err := verifyNetwork(); err != nil {
		return nil, err
	}
	// Without capabilities, the program cannot undo the mounts. They belong to a thread, which has to start the program.
	runtime.LockOSThread()
	for capability := uintptr(0); ; capability++ {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) {
			break // the kernel has no more
		} else if err != nil {
			return nil, fmt.Errorf("dropping capabilities: %w", err)
		}
	}
	program := exec.Command(j.Args[0], j.Args[1:]...)
	program.Env, program.Stdout, program.Stderr = append([]string{}, j.Env...), os.Stdout, os.Stderr
	return program, program.Start()
}

func namespaceIDs() (ids map[string]string, err error) {
	ids = map[string]string{}
	for _, kind := range []string{"user", "net", "mnt", "pid", "ipc"} {
		if ids[kind], err = os.Readlink("/proc/self/ns/" + kind); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

func verifyNamespaces(outside map[string]string) error {
	inside, err := namespaceIDs()
	for kind, id := range inside {
		if outside[kind] == "" || outside[kind] == id || os.Getpid() != 1 {
			return errors.New("the namespaces are not new")
		}
	}
	return err
}

// verifyNetwork accepts interfaces that are down. Some kernel modules put such a tunnel device into every network namespace.
func verifyNetwork() error {
	interfaces, err := net.Interfaces()
	for _, link := range interfaces {
		if link.Flags&net.FlagUp != 0 && link.Flags&net.FlagLoopback == 0 {
			return fmt.Errorf("the interface %s is up in the new network namespace", link.Name)
		}
	}
	return err
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// serveDials returns when the caller has closed the control socket, or has died.
func serveDials(control *net.UnixConn) {
	address := make([]byte, maxMessage)
	for {
		n, err := control.Read(address)
		if err != nil {
			return
		}
		socket, err := dial(string(address[:n]))
		if answer(control, socket, err) != nil {
			return
		}
	}
}

func dial(address string) (*os.File, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.(*net.TCPConn).File()
}
