package cli

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// newDownload returns a file that only its owner can read, and that is not at path until it is complete.
func newDownload(what, path string) (*renameio.PendingFile, error) {
	// The rename at the end would replace a device or a link instead of writing to it.
	if existing, err := os.Lstat(path); path == "-" || err == nil && !existing.Mode().IsRegular() {
		return nil, invalidf("cannot save %s to %s: name a regular file", what, path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return nil, invalidf("cannot save %s to %s: %w", what, path, cmp.Or(errors.Unwrap(err), err)) // without the temporary name
	}
	return file, nil
}
