package skegconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"
	"golang.org/x/sys/unix"

	"github.com/skeg-project/skeg/internal/statedir"
	"github.com/skeg-project/skeg/internal/textfile"
)

// Edit lets change work on the file at path, which need not exist, and replaces it atomically with one that only its
// owner can read. Edits take turns. Change is first tried on a copy, and if it fails nothing is written.
func Edit(path string, change func(*File) error) error {
	target, err := resolve(path)
	if err != nil {
		return err
	}
	if _, err := changed(path, change); err != nil {
		return err
	}
	// The lock is the directory's, since the file is replaced.
	dir, err := lock(filepath.Dir(target))
	if err != nil {
		return fmt.Errorf("change %s: %w", path, err)
	}
	defer dir.Close()
	data, err := changed(path, change)
	if err != nil {
		return err
	}
	return statedir.WriteFile(target, data)
}

// changed returns the text that the file would have.
func changed(path string, change func(*File) error) ([]byte, error) {
	f, err := Read(path)
	if errors.Is(err, fs.ErrNotExist) {
		f, err = Parse(path, nil)
	}
	if err != nil {
		return nil, err
	}
	if err := change(f); err != nil {
		return nil, err
	}
	var data bytes.Buffer
	encoder := yaml.NewEncoder(&data)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(f.document), encoder.Close()); err != nil {
		return nil, fmt.Errorf("encode %s: %w", path, err)
	}
	if data.Len() > MaxSize {
		return nil, fmt.Errorf("%s would be larger than the limit of %s: remove some contexts", path, textfile.FormatSize(MaxSize))
	}
	return data.Bytes(), nil
}

// resolve follows links, which a rename would replace.
func resolve(path string) (string, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return path, nil
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", errors.Join(fmt.Errorf("cannot change %s: it is not a regular file, or a link to one", path), err)
	}
	return filepath.EvalSymlinks(path)
}

func lock(path string) (*os.File, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return dir, nil
}
