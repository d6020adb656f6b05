// Package local runs whole clusters on one machine, each node on a loopback address of its own.
//
// It writes only in the cluster's directory, and stops only processes that are recorded there.
package local

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/pkg/client"
)

const (
	// DefaultDir is the cluster's directory if Options.Dir is empty.
	DefaultDir = ".skeg"
	// DefaultSubnet is the prefix of the cluster's addresses if Options.Subnet is empty.
	DefaultSubnet = "127.0.7"
	// MaxNodes follows from the addresses, SUBNET.11 to SUBNET.19.
	MaxNodes = 9
)

// Options describe a cluster. KubernetesVersion, File and Snapshot apply only when the cluster is created.
type Options struct {
	Dir string
	// Nodes is the minimum number of nodes.
	Nodes                           int
	KubernetesVersion, File, Subnet string
	Snapshot                        snapshot.Archive
	Stdin                           io.Reader
	Progress                        func(string)
	// Render applies the charts and kustomizations of a running cluster that have not been rendered yet. Their paths start at baseDir.
	Render func(ctx context.Context, api *client.Client, baseDir string) error
}

// Summary tells how to reach a cluster.
type Summary struct {
	// Kubectl is empty if there is none among the cluster's binaries.
	Kubeconfig, Skegconfig, Kubectl string
	Nodes                           []string
}

// ErrInvalid marks bad input.
var ErrInvalid = errors.New("invalid input")

type invalidError struct{ error }

func (invalidError) Is(target error) bool { return target == ErrInvalid }

func invalid(format string, args ...any) error { return invalidError{fmt.Errorf(format, args...)} }
