package local

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

// FindSkegd looks beside this skegctl first, so that both come from the same build, and then on PATH.
func FindSkegd() (string, error) {
	if self, err := os.Executable(); err == nil {
		if path, err := exec.LookPath(filepath.Join(filepath.Dir(self), "skegd")); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath("skegd")
	if err != nil {
		return "", errors.New("skegd is neither beside skegctl nor on PATH; 'make build' writes both")
	}
	return filepath.Abs(path)
}
