package snapshot

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/pkg/atomicfile"
)

const (
	// nameLayout is the time layout of an archive's name. The names sort in the order of their times.
	nameLayout       = "snapshot-20060102T150405.000Z.tar"
	temporaryPattern = ".skeg-snapshot-*.tmp"
)

// saving serialises calls of Save, so any temporary file that a call finds is stale.
var saving sync.Mutex

// Save adds a verified archive to dir. Only then does it delete older archives that it made, so that keep of them remain.
// It neither counts nor deletes the paths in spare. If only the deletion fails, Save returns the path along with the error.
func Save(ctx context.Context, dir string, keep int, client *clientv3.Client, info Info, spare ...string) (path string, err error) {
	if keep < 1 {
		return "", fmt.Errorf("at least one snapshot must be kept, not %d", keep)
	}
	saving.Lock()
	defer saving.Unlock()
	if info.Taken.IsZero() {
		info.Taken = time.Now().UTC()
	}
	name := info.Taken.UTC().Format(nameLayout)
	if err := create(ctx, dir, name, client, info); err != nil {
		return "", fmt.Errorf("save a snapshot in %s: %w", dir, err)
	}
	if err = prune(dir, name, keep, spare); err != nil {
		err = fmt.Errorf("delete old snapshots: %w", err)
	}
	return filepath.Join(dir, name), err
}

// Latest returns when the newest archive that Save made in dir was taken. It ignores those that are dated in the future, which
// would hold back every later snapshot.
func Latest(dir string) (time.Time, bool) {
	names, err := files(dir, func(name string) bool { return isArchive(name) && !postdated(name) })
	if err != nil || len(names) == 0 {
		return time.Time{}, false
	}
	taken, err := time.Parse(nameLayout, names[len(names)-1])
	return taken, err == nil
}

// Path returns the path of the archive that Save made in dir at the given time.
func Path(dir string, taken time.Time) string {
	return filepath.Join(dir, taken.UTC().Format(nameLayout))
}

// TakenOf is the inverse of Path.
func TakenOf(path string) time.Time {
	taken, _ := time.Parse(nameLayout, filepath.Base(path)) // zero for any other path
	return taken
}

func create(ctx context.Context, dir, name string, client *clientv3.Client, info Info) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// Delete stale temporary files first, because they may be what has filled the disk.
	stale, err := files(dir, isTemporary)
	if err = errors.Join(err, remove(dir, stale)); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, temporaryPattern)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := Write(ctx, file, client, info, dir); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	if _, err := Verify(file); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), filepath.Join(dir, name)); err != nil {
		return err
	}
	// The new name must be on disk before older archives are deleted.
	return atomicfile.Sync(dir)
}

// prune always keeps the archive just made, even if its name is not the newest: the clock may have been set back.
func prune(dir, made string, keep int, spare []string) error {
	others, err := files(dir, func(name string) bool {
		return name != made && isArchive(name) && !slices.Contains(spare, filepath.Join(dir, name))
	})
	if err != nil {
		return err
	}
	// Archives from before the clock was set back go first. Otherwise they would count as the newest, and crowd the real ones out.
	if n := slices.IndexFunc(others, postdated); n >= 0 {
		others = slices.Concat(others[n:], others[:n])
	}
	return remove(dir, others[:max(0, len(others)-(keep-1))])
}

func isArchive(name string) bool {
	taken, err := time.Parse(nameLayout, name)
	return err == nil && taken.Format(nameLayout) == name
}

func postdated(name string) bool { return TakenOf(name).After(time.Now()) }

func isTemporary(name string) bool {
	matched, _ := filepath.Match(temporaryPattern, name) // the pattern is well formed
	return matched
}

// files returns the sorted names of the regular files in dir that match.
func files(dir string, match func(name string) bool) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var names []string
	for _, entry := range entries {
		if entry.Type().IsRegular() && match(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func remove(dir string, names []string) error {
	var failures []error
	for _, name := range names {
		failures = append(failures, os.Remove(filepath.Join(dir, name)))
	}
	return errors.Join(failures...)
}
