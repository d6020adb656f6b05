// Package seal runs a program where it can reach nothing: in new user, network, mount, PID and IPC namespaces, with loopback as
// its only network and one directory as its whole file system. It needs Linux, and no root.
//
// The caller can connect to the program's ports. Everything in the seal ends when the caller does, even on SIGKILL.
package seal

import "errors"

// Spec says what to run, and what it may see.
type Spec struct {
	// Root is the directory that becomes /. It is the only place where the program can write.
	Root string
	// Files are regular files to show read-only, as "path in the seal: path on the machine". The machine's shared libraries are
	// always shown.
	Files map[string]string
	// Args begins with the program's path in the seal. Env is its whole environment.
	Args, Env []string
}

// ErrUnavailable means that this machine cannot make a seal. Nothing was run.
var ErrUnavailable = errors.New("this machine cannot seal a copy")
