package reset

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/node/statedir"
)

// pidFile marks the directory as skeg's, so it is deleted last.
const pidFile = "skegd.pid"

var (
	ownNames = []string{
		"seed.json", "node.json", "join.json", "joined.json", "removed.json", "api-usage.json", "sealed-copy.json", "skegconfig", "skegd.log",
		"pki", "bin", "audit", "logs", "snapshots", "tmp",
	}
	epochName = regexp.MustCompile(`^epoch-[0-9]+$`)
	// unfinishedName matches the temporary file that a crash leaves during an atomic write.
	unfinishedName = regexp.MustCompile(`^\.(.*[^0-9])[0-9]+$`)
)

func isOwn(name string) bool {
	if match := unfinishedName.FindStringSubmatch(name); match != nil {
		name = match[1]
	}
	return slices.Contains(ownNames, strings.TrimSuffix(name, statedir.SpareSuffix)) || epochName.MatchString(name)
}

func (m machine) deleteState(state statedir.Dir, say func(string)) error {
	dir, err := filepath.EvalSymlinks(string(state))
	if err != nil {
		return err
	}
	points, err := mountsBelow(m.mounts, dir)
	if err != nil {
		return err
	}
	say(fmt.Sprintf("Deleting the node's keys, configuration and data in %s.", state))
	// Delete the seed first. A daemon does not start without it, so none can start from a half-deleted directory.
	if err := os.RemoveAll(filepath.Join(dir, "seed.json")); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		mounted := slices.IndexFunc(points, func(point string) bool { return strings.HasPrefix(point+"/", path+"/") })
		switch {
		case entry.Name() == pidFile:
		case !isOwn(entry.Name()):
			say(fmt.Sprintf("Left %s, which skeg did not make.", path))
		case mounted >= 0:
			err = errors.Join(err, fmt.Errorf("%s is mounted, so %s was not deleted; unmount it", points[mounted], path))
		default:
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	if err != nil {
		return err
	}
	return os.Remove(filepath.Join(dir, pidFile))
}
