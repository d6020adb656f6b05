package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/pkg/client"
)

// Where a skegconfig is looked for, in order.
const (
	localSkegconfig = ".skeg/skegconfig"
	homeSkegconfig  = ".skeg/config"
	nodeSkegconfig  = "/var/lib/skeg/skegconfig"
)

var errNoSkegconfig = errors.New("no skegconfig")

func (a *app) findSkegconfig() (string, error) {
	if path := cmp.Or(a.skegconfig, os.Getenv("SKEGCONFIG")); path != "" {
		return path, nil
	}
	candidates := []string{localSkegconfig}
	if home, err := os.UserHomeDir(); err == nil {
		candidates = append(candidates, filepath.Join(home, homeSkegconfig))
	}
	candidates = append(candidates, nodeSkegconfig)
	for _, path := range candidates {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%w at %s: name one with --skegconfig or SKEGCONFIG, or start a cluster with 'skegctl local up'",
		errNoSkegconfig, strings.Join(candidates, ", "))
}

var nodeName = regexp.MustCompile(`^[[:graph:]]+$`)

// connect sets a.client. Nothing is dialled yet.
func (a *app) connect() error {
	path, err := a.findSkegconfig()
	if err != nil {
		return invalid(err)
	}
	config, err := client.LoadConfig(path)
	if err != nil {
		return invalid(err)
	}
	if a.context, err = config.Current(); err != nil {
		return invalidf("%s: %w", path, err)
	}
	a.cluster = config.Context
	if len(a.endpoints) > 0 {
		a.context.Endpoints = a.endpoints
	}
	for _, node := range slices.Concat(a.nodes, a.context.Nodes) {
		if !nodeName.MatchString(node) {
			return invalidf("%q is not a node's name or address", node)
		}
	}
	if a.client, err = client.New(a.context); err != nil {
		return invalidf("connect with %s: %w", path, err)
	}
	return nil
}

// anyNode stands for whichever endpoint answers.
const anyNode = ""

// targets returns the nodes of -n, else those of the skegconfig, else anyNode.
func (a *app) targets() []string {
	named := a.nodes
	if len(named) == 0 {
		named = a.context.Nodes
	}
	if len(named) == 0 || slices.Equal(named, []string{skegv1.AnyNode}) {
		return []string{anyNode}
	}
	var distinct []string
	for _, node := range named {
		if !slices.Contains(distinct, node) {
			distinct = append(distinct, node)
		}
	}
	return distinct
}

// through sends a call about the whole cluster to the node of -n, if there is one.
func (a *app) through(ctx context.Context) (context.Context, error) {
	switch len(a.nodes) {
	case 0:
		return ctx, nil
	case 1:
		return client.WithNode(ctx, a.nodes[0]), nil
	default:
		return nil, invalidf("one node serves this command: give -n at most one, not %d", len(a.nodes))
	}
}

// resolve turns anyNode into the name of the node that answers.
func (a *app) resolve(ctx context.Context, node string) (string, error) {
	if node != anyNode {
		return node, nil
	}
	version, err := a.client.Cluster().Version(ctx, &skegv1.VersionRequest{})
	return version.GetNode(), err
}

// fanOut calls do for all targets at once, with a context that goes to each. A failure affects only its own node.
func (a *app) fanOut(ctx context.Context, do func(ctx context.Context, index int, node string) error) error {
	targets := a.targets()
	problems := make([]error, len(targets))
	var wg sync.WaitGroup
	for i, node := range targets {
		wg.Go(func() {
			if problems[i] = do(client.WithNode(ctx, node), i, node); problems[i] != nil && node != anyNode {
				problems[i] = fmt.Errorf("%s: %w", node, problems[i])
			}
		})
	}
	wg.Wait()
	if slices.Contains(problems, nil) {
		return failed(errors.Join(problems...))
	}
	return errors.Join(problems...)
}
