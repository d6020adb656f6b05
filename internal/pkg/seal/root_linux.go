package seal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// fromMachine is what any program needs. The seal shows nothing else, because a network namespace does not stop a connection to
// a Unix socket that has a path, and neither does a read-only mount.
var fromMachine = []string{
	"/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom",
}

// enterRoot makes root the whole file system of the process.
func enterRoot(root string, files map[string]string) error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making the mounts private: %w", err)
	}
	if err := unix.Mount(root, root, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mounting %s: %w", root, err)
	}
	proc := filepath.Join(root, "proc")
	if err := errors.Join(os.MkdirAll(proc, 0o700), os.MkdirAll(filepath.Join(root, "tmp"), 0o700)); err != nil {
		return err
	}
	for inside, outside := range files {
		if info, err := os.Stat(outside); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", outside)
		}
		if err := show(outside, filepath.Join(root, filepath.Clean("/"+inside))); err != nil {
			return fmt.Errorf("mounting %s: %w", outside, err)
		}
	}
	for _, path := range fromMachine {
		if err := show(path, filepath.Join(root, path)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("mounting %s: %w", path, err)
		}
	}
	if err := unix.Mount("proc", proc, "proc", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return fmt.Errorf("mounting /proc: %w", err)
	}
	if err := os.Chdir(root); err != nil {
		return err
	}
	// This stacks the old root on the new one, from where it can be unmounted. See pivot_root(2).
	if err := unix.PivotRoot(".", "."); err != nil {
		return fmt.Errorf("changing the root: %w", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmounting the machine's files: %w", err)
	}
	return os.Chdir("/")
}

// show mounts a file or a directory read-only.
func show(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(target, 0o700)
	} else if err = os.MkdirAll(filepath.Dir(target), 0o700); err == nil {
		err = os.WriteFile(target, nil, 0o600)
	}
	if err != nil {
		return err
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	return unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
}
