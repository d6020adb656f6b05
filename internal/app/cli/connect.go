package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/app/skegconfig"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/pkg/client"
)

// Where a skegconfig is looked for, in order.
const (
	localSkegconfig = ".skeg/skegconfig"
	homeSkegconfig  = ".skeg/config"
	nodeSkegconfig  = statedir.Default + "/skegconfig"
)

// nodeDir is this machine's state directory, if the machine is a node. Tests override it.
var nodeDir = statedir.Dir(statedir.Default)

var errNoSkegconfig = errors.New("no skegconfig")

func (a *app) namedSkegconfig() string { return cmp.Or(a.skegconfig, os.Getenv("SKEGCONFIG")) }

func ownSkegconfig() (string, error) {
	home, err := os.UserHomeDir()
	return filepath.Join(home, homeSkegconfig), err
}

// skegconfigs returns the file that --skegconfig or $SKEGCONFIG names, or else the default files that exist.
func (a *app) skegconfigs() ([]string, error) {
	if path := a.namedSkegconfig(); path != "" {
		return []string{path}, nil
	}
	candidates := []string{localSkegconfig}
	if own, err := ownSkegconfig(); err == nil {
		candidates = append(candidates, own)
	}
	found := slices.DeleteFunc(slices.Clone(candidates), func(path string) bool {
		_, err := os.Stat(path)
		return errors.Is(err, fs.ErrNotExist)
	})
	var denied bool
	if runtime.GOOS == "linux" {
		// Only root can read a node's skegconfig. For other users it is skipped without an error.
		path := nodeDir.Skegconfig()
		file, err := os.Open(path)
		if denied = errors.Is(err, fs.ErrPermission); !denied {
			candidates = append(candidates, path)
		}
		if !denied && !errors.Is(err, fs.ErrNotExist) {
			found = append(found, path)
		}
		if err == nil {
			file.Close()
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%w at %s\n%s", errNoSkegconfig, strings.Join(candidates, ", "), inspectMachine(denied).advice())
	}
	return found, nil
}

// chosenContext is a context, and where it was found.
type chosenContext struct {
	path, name string
	context    client.Context
}

// chooseContext returns the context that --context names, from the first skegconfig that has it. Without the flag, it
// returns the current context of the first skegconfig.
func (a *app) chooseContext() (chosenContext, error) {
	paths, err := a.skegconfigs()
	for _, path := range paths {
		file, problem := skegconfig.Read(path)
		if problem != nil {
			return chosenContext{}, errors.Join(err, problem)
		}
		chosen := chosenContext{path: path, name: cmp.Or(string(a.contextName), file.Context)}
		if chosen.context, problem = file.Find(chosen.name); problem == nil {
			return chosen, nil
		}
		if err = errors.Join(err, problem); a.contextName == "" {
			break
		}
	}
	if a.contextName != "" && a.skegconfig == "" && a.namedSkegconfig() != "" {
		err = fmt.Errorf("%w; while SKEGCONFIG is set, no other file is read", err)
	}
	return chosenContext{}, err
}

var nodeName = regexp.MustCompile(`^[[:graph:]]+$`)

// connect sets a.client. Nothing is dialled yet.
func (a *app) connect() error {
	chosen, err := a.chooseContext()
	if err != nil {
		return invalid(err)
	}
	a.context, a.cluster, a.contextPath = chosen.context, chosen.name, chosen.path
	if len(a.endpoints) > 0 {
		a.context.Endpoints = a.endpoints
	}
	for _, node := range slices.Concat(a.nodes, a.context.Nodes) {
		if !nodeName.MatchString(node) {
			return invalidf("%q is not a node's name or address", node)
		}
	}
	if a.client, err = client.New(a.context); err != nil {
		return invalidf("connect with %s: %w", chosen.path, err)
	}
	return nil
}
