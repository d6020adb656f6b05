package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/skeg-project/skeg/internal/pkg/atomicfile"
)

// directory is a Store on a file system. It is never created: a missing directory may be a volume that is not mounted.
type directory string

func (d directory) path(name string) string { return filepath.Join(string(d), name) }

func (d directory) URL(name string) string {
	path, _ := filepath.Abs(d.path(name)) // fails only without a working directory, in which no file could have been found
	return (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String()
}

func (d directory) sizes(context.Context) (map[string]int64, error) {
	entries, err := os.ReadDir(string(d))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, InputError{err}
	}
	sizes := map[string]int64{}
	for _, entry := range entries {
		// A file may have been deleted since the directory was read.
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() {
			sizes[entry.Name()] = info.Size()
		}
	}
	return sizes, err
}

func (d directory) get(_ context.Context, name string) (io.ReadCloser, error) {
	file, err := os.Open(d.path(name))
	if err != nil {
		return nil, InputError{err}
	}
	return file, nil
}

func (d directory) put(_ context.Context, name string, r io.Reader) error {
	file, err := atomicfile.Create(d.path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s does not exist: create or mount it on every control-plane node", string(d))
	}
	if err == nil {
		defer file.Discard()
		if _, err = io.Copy(file, r); err == nil {
			err = file.Commit()
		}
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return fmt.Errorf("%w (%w)", ErrFull, err)
	} else if err != nil {
		return err
	}
	// The new name must be on disk before older backups are deleted.
	return atomicfile.Sync(string(d))
}

func (d directory) remove(_ context.Context, name string) error { return os.Remove(d.path(name)) }

func (d directory) discardUnfinished(ctx context.Context, match func(name string) bool) error {
	sizes, err := d.sizes(ctx)
	for temporary := range sizes {
		// atomicfile puts a dot before the name, and a random number after it.
		name, hidden := strings.CutPrefix(strings.TrimRight(temporary, "0123456789"), ".")
		if hidden && !strings.HasSuffix(temporary, name) && match(name) {
			err = errors.Join(err, d.remove(ctx, temporary))
		}
	}
	return err
}
