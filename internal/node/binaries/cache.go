package binaries

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// cacheFormat names the layout below the cache's root.
	cacheFormat = "v1"
	// lockRetry is how often a process retries the lock while another process fetches. A blocking flock cannot be cancelled.
	lockRetry = 50 * time.Millisecond
)

// A source puts every program of a bundle into prefix/bin. The prefix does not exist yet.
type source func(ctx context.Context, b bundle, version config.Version, prefix string, progress Progress) error

func fetchFromBestSource(ctx context.Context, b bundle, version config.Version, prefix string, progress Progress) error {
	conda, installed := findMicromamba()
	if installed && versions.OnCondaForge(version) {
		return conda.fetch(ctx, b, version, prefix, progress)
	}
	err := officialReleases.fetch(ctx, b, version, prefix, progress)
	if err == nil || !installed || ctx.Err() != nil {
		return err
	}
	// conda-forge may have built the version since this skeg was released.
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	if condaErr := conda.fetch(ctx, b, version, prefix, progress); condaErr != nil {
		return errors.Join(err, condaErr)
	}
	return nil
}

// cache is a directory of a bundle's fetched versions, shared by all of a user's processes. A version is added by a
// single rename, so it is either complete or absent.
type cache struct {
	bundle
	root string
}

// systemCache is the cache of the systemd service, which the OS package creates. If it exists, commands that root runs
// use it too, so that nothing is fetched twice.
const systemCache = "/var/cache/skeg"

func cacheHome(system string, uid int) (string, error) {
	if info, err := os.Stat(system); err == nil && info.IsDir() && uid == 0 && os.Getenv("XDG_CACHE_HOME") == "" {
		return system, nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "skeg"), err
}

func openCache(b bundle) (cache, error) {
	dir, err := cacheHome(systemCache, os.Geteuid())
	if err != nil {
		return cache{}, fmt.Errorf("find a place for %s binaries: %w; set XDG_CACHE_HOME or %s", b.product, err, Env)
	}
	return cache{b, filepath.Join(dir, "kubernetes", cacheFormat, b.subdir)}, nil
}

func (c cache) get(ctx context.Context, version config.Version, fetch source, progress Progress) (string, error) {
	dir := binDir(c.root, version)
	if checkPrograms(dir, c.programs) == nil {
		return dir, nil
	}
	if err := c.fill(ctx, version, fetch, progress); err != nil {
		return "", fmt.Errorf("fetch %s %s: %w", c.product, version, err)
	}
	return dir, nil
}

func (c cache) fill(ctx context.Context, version config.Version, fetch source, progress Progress) error {
	lock, err := c.lock(ctx, version, progress)
	if err != nil {
		return err
	}
	defer lock.Close()
	if checkPrograms(binDir(c.root, version), c.programs) == nil {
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
	if err := fetch(ctx, c.bundle, version, prefix, progress); err != nil {
		return err
	}
	if err := c.seal(filepath.Join(prefix, "bin")); err != nil {
		return err
	}
	final := filepath.Join(c.root, version.String())
	if err := os.RemoveAll(final); err != nil {
		return err
	}
	return os.Rename(prefix, final)
}

// seal checks that every program is there, and flushes it so that a power cut cannot truncate a cached file.
func (c cache) seal(dir string) error {
	if err := checkPrograms(dir, c.programs); err != nil {
		return err
	}
	for _, program := range c.programs {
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

// lock takes the file lock for fetching a version. The caller releases it with Close.
func (c cache) lock(ctx context.Context, version config.Version, progress Progress) (*flock.Flock, error) {
	if err := os.MkdirAll(c.root, 0o755); err != nil {
		return nil, fmt.Errorf("%w; set XDG_CACHE_HOME to a writable directory, or set %s", err, Env)
	}
	lock := flock.New(filepath.Join(c.root, version.String()+".lock"), flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o644))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		progress.report(fmt.Sprintf("waiting for a fetch of %s %s that is under way", c.product, version))
		_, err = lock.TryLockContext(ctx, lockRetry)
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	return lock, nil
}
