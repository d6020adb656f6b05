package statedir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// Format is the version of every file in a state directory.
const Format = 1

// File is one durable JSON record.
type File[T any] struct {
	path string
}

type envelope[T any] struct {
	Format int `json:"format"`
	Value  T   `json:"value"`
}

// Encode returns a record as it is stored.
func Encode[T any](value T) ([]byte, error) { return json.Marshal(envelope[T]{Format, value}) }

// Decode is the inverse of Encode.
func Decode[T any](data []byte) (value T, err error) {
	var stored envelope[json.RawMessage]
	if err := json.Unmarshal(data, &stored); err != nil {
		return value, fmt.Errorf("it is truncated or damaged: %w", err)
	}
	if stored.Format == 0 {
		return value, errors.New("it is damaged, or was not written by skeg: it names no format")
	}
	if stored.Format != Format {
		return value, fmt.Errorf("it has format %d, and this skegd reads format %d; use the skegd that wrote it, or a newer one", stored.Format, Format)
	}
	if err := json.Unmarshal(stored.Value, &value); err != nil {
		return value, fmt.Errorf("it is damaged: %w", err)
	}
	return value, nil
}

// Read returns the record, and false if there is none.
func (f File[T]) Read() (value T, found bool, err error) {
	data, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return value, false, nil
	}
	if err == nil {
		value, err = Decode[T](data)
	}
	if err != nil {
		return value, false, fmt.Errorf("reading %s: %w", f.path, err)
	}
	return value, true, nil
}

// Write replaces the record. After a crash or an error the file holds the old record or the new, whole.
func (f File[T]) Write(value T) error {
	data, err := Encode(value)
	if err == nil {
		err = WriteFile(f.path, data)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", f.path, err)
	}
	return nil
}

// WriteFile replaces a file atomically and durably. Only its owner can read it.
func WriteFile(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// renameio.WriteFile would keep the mode of the file that it replaces.
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer pending.Cleanup() //nolint:errcheck // nothing more can be done about a temporary file
	if _, err := pending.Write(data); err != nil {
		return err
	}
	if err := pending.CloseAtomicallyReplace(); err != nil {
		return err
	}
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer handle.Close()
	return handle.Sync()
}

// FileAt returns a record outside a state directory.
func FileAt[T any](path string) File[T] { return File[T]{path} }
