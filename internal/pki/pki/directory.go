package pki

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

const (
	dirMode  fs.FileMode = 0o700
	fileMode fs.FileMode = 0o600
)

// pairs keeps [LoadPair] from reading a certificate while its key is being replaced.
var pairs sync.RWMutex

// LoadPair reads a certificate and its key. In the process that writes the directory, the two always match.
func LoadPair(dir string, name Name) (KeyPair, error) {
	pairs.RLock()
	defer pairs.RUnlock()
	cert, certErr := os.ReadFile(name.Cert(dir))
	key, keyErr := os.ReadFile(name.Key(dir))
	return KeyPair{Cert: string(cert), Key: string(key)}, errors.Join(certErr, keyErr)
}

func (d directory) writePair(name Name, pair KeyPair) error {
	pairs.Lock()
	defer pairs.Unlock()
	if err := d.write(name.keyFile(), pair.Key); err != nil {
		return err
	}
	return d.write(name.certFile(), pair.Cert)
}

// directory is a node's PKI directory. Everything in it can be derived again from Roots, so nothing is synced to disk.
// A file that a power cut leaves empty is generated again.
type directory string

func openDirectory(dir string) (directory, error) {
	for _, path := range []string{dir, filepath.Dir(EtcdCA.Cert(dir)), filepath.Dir(SkegCA.Cert(dir))} {
		if err := errors.Join(os.MkdirAll(path, dirMode), ensureMode(path, dirMode)); err != nil {
			return "", fmt.Errorf("prepare the PKI directory: %w", err)
		}
	}
	return directory(dir), nil
}

// read returns a file's contents, or "" if it cannot be read. The caller then replaces the file as if it were damaged.
func (d directory) read(file File) string {
	content, _ := os.ReadFile(file.Path(string(d)))
	return string(content)
}

// write replaces the file atomically, unless it has that content already.
func (d directory) write(file File, content string) error {
	path := file.Path(string(d))
	if d.read(file) == content {
		return ensureMode(path, fileMode)
	}
	// The temporary name is fixed, so that the next attempt removes the file of an attempt that was killed.
	temporary := path + ".tmp"
	_ = os.Remove(temporary)
	err := os.WriteFile(temporary, []byte(content), fileMode)
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary)
		return fmt.Errorf("replace %s: %w", file, err)
	}
	return nil
}

func ensureMode(path string, mode fs.FileMode) error {
	info, err := os.Stat(path)
	if err != nil || info.Mode().Perm() == mode {
		return err
	}
	return os.Chmod(path, mode)
}
