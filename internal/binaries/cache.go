package binaries

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// cacheFormat names the layout below the cache's root.
	cacheFormat = "v1"
	// lockRetry is how often a process that waits for another's fetch looks again: flock cannot be cancelled.
	lockRetry = 50 * time.Millisecond
)

// A source puts every program of a version into prefix/bin. The prefix does not exist yet.
type source func(ctx context.Context, version config.Version, prefix string, progress Progress) error

func fetchFromBestSource(ctx context.Context, version config.Version, prefix string, progress Progress) error {
	if path, err := exec.LookPath("micromamba"); err == nil {
		return micromamba(path).fetch(ctx, version, prefix, progress)
	}
	return officialReleases.fetch(ctx, version, prefix, progress)
}

// cache is a directory of fetched versions, shared by all of a user's processes.
// A version appears in it by one rename, so it is there whole or not at all.
type cache struct {
	root string
}

func userCache() (cache, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return cache{}, fmt.Errorf("find a place for Kubernetes binaries: %w; set XDG_CACHE_HOME or %s", err, Env)
	}
	return cache{root: filepath.Join(dir, "skeg", "kubernetes", cacheFormat)}, nil
}

func (c cache) get(ctx context.Context, version config.Version, fetch source, progress Progress) (string, error) {
	dir := binDir(c.root, version)
	if checkPrograms(dir, allPrograms) == nil {
		return dir, nil
	}
	if err := c.fill(ctx, version, fetch, progress); err != nil {
		return "", fmt.Errorf("fetch Kubernetes %s: %w", version, err)
	}
	return dir, nil
}

func (c cache) fill(ctx context.Context, version config.Version, fetch source, progress Progress) error {
	lock, err := c.lock(ctx, version, progress)
	if err != nil {
		return err
	}
	defer lock.Close()
	if checkPrograms(binDir(c.root, version), allPrograms) == nil {
		return nil // the lock's last holder fetched it
	}

	// Each attempt has its own directory, because a killed fetcher's child may still be writing to the last one.
	attempts := filepath.Join(c.root, version.String()+".partial")
	_ = os.RemoveAll(attempts) // leftovers only waste space
	defer os.RemoveAll(attempts)
	if err := os.MkdirAll(attempts, 0o755); err != nil {
		return err
	}
	attempt, err := os.MkdirTemp(attempts, "")
	if err != nil {
		return err
	}
	prefix := filepath.Join(attempt, "prefix")
	if err := fetch(ctx, version, prefix, progress); err != nil {
		return err
	}
	if err := seal(filepath.Join(prefix, "bin")); err != nil {
		return err
	}
	final := filepath.Join(c.root, version.String())
	if err := os.RemoveAll(final); err != nil {
		return err
	}
	return os.Rename(prefix, final)
}

// seal checks that every program is there, and flushes it so that a power cut cannot truncate a cached file.
func seal(dir string) error {
	if err := checkPrograms(dir, allPrograms); err != nil {
		return err
	}
	for _, program := range allPrograms {
		file, err := os.Open(filepath.Join(dir, program))
		if err != nil {
			return err
		}
		if err := errors.Join(file.Sync(), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// lock makes the caller the only one to fetch a version, until it closes the returned file.
func (c cache) lock(ctx context.Context, version config.Version, progress Progress) (*os.File, error) {
	if err := os.MkdirAll(c.root, 0o755); err != nil {
		return nil, fmt.Errorf("%w; set XDG_CACHE_HOME to a writable directory, or set %s", err, Env)
	}
	file, err := os.OpenFile(filepath.Join(c.root, version.String()+".lock"), os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			file.Close()
			return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
		}
		if first {
			progress.report(fmt.Sprintf("waiting for a fetch of Kubernetes %s that is under way", version))
		}
		select {
		case <-ctx.Done():
			file.Close()
			return nil, ctx.Err()
		case <-time.After(lockRetry):
		}
	}
}
