//go:build !linux

package seal

import (
	"context"
	"fmt"
	"io"
	"net"
	"runtime"
)

// Process needs Linux.
type Process struct{}

// Supported returns an error, because a seal needs Linux.
func Supported() error {
	return fmt.Errorf("%w: that needs Linux, and this is %s; run the command on a Linux machine, in a virtual machine or in WSL", ErrUnavailable, runtime.GOOS)
}

// Start needs Linux.
func Start(context.Context, Spec, io.Writer) (*Process, error) { return nil, Supported() }

// Wait needs Linux.
func (*Process) Wait() error { return Supported() }

// Dial needs Linux.
func (*Process) Dial(context.Context, string) (net.Conn, error) { return nil, Supported() }
