// Package selfcopy keeps the copies of skegd from which etcd and the balancer run, so that replacing the skegd binary
// affects neither. It writes only in the directory that it is given.
//
// Each copy is named after its component, so that process lists and `pkill skegd` can tell it from the daemon.
package selfcopy

import (
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/skeg-project/skeg/internal/pkg/digest"
)

// self is the running program, even after its file has been replaced.
const self = "/proc/self/exe"

// Copies is a directory with one subdirectory for each build.
type Copies struct {
	dir string
	// Build names the running skegd.
	Build string
	// Static is set if the running skegd needs no shared libraries.
	Static bool

	mu sync.Mutex
}

// Open identifies the running skegd.
func Open(dir string) (*Copies, error) {
	file, err := elf.Open(self)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	note := file.Section(".note.go.buildid")
	if note == nil {
		return nil, errors.New("this skegd was linked without a build ID, which it needs to tell its copies apart")
	}
	id, err := note.Data()
	return &Copies{dir: dir, Build: digest.Of(id), Static: file.Section(".interp") == nil}, err
}

// Path returns the path of a build's executable, hard-linked under the given name. If there is no copy of that build,
// the running skegd is copied in its place.
func (c *Copies) Path(build, name string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	original := filepath.Join(c.dir, build, "skegd")
	if !exists(original) {
		if err := copySelf(original); err != nil {
			return "", fmt.Errorf("copying skegd to %s: %w", original, err)
		}
	}
	path := filepath.Join(filepath.Dir(original), name)
	if err := os.Link(original, path); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return path, nil
}

// Has reports whether Path would return the build itself, and not the running skegd in its place.
func (c *Copies) Has(build string) bool {
	return build == c.Build || exists(filepath.Join(c.dir, build, "skegd"))
}

// Retain deletes the copies of all builds but these and the running one.
func (c *Copies) Retain(builds []string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries, _ := os.ReadDir(c.dir)
	var errs []error
	for _, entry := range entries {
		dir := filepath.Join(c.dir, entry.Name())
		if entry.Name() != c.Build && !slices.Contains(builds, entry.Name()) && exists(filepath.Join(dir, "skegd")) {
			errs = append(errs, os.RemoveAll(dir))
		}
	}
	return errors.Join(errs...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func copySelf(path string) error {
	source, err := os.Open(self)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o700))
	if err != nil {
		return err
	}
	defer pending.Cleanup() //nolint:errcheck // nothing more can be done about a temporary file
	if _, err := io.Copy(pending.File, source); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}
