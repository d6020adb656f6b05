// Package backup keeps snapshots away from the cluster's machines: it encrypts them with age, uploads them to S3 or a directory,
// deletes old ones, and opens them again.
//
// It contacts only the location that it is given, and a cloud's metadata service only if S3Options.InstanceRole is set. It writes
// no decrypted data to disk.
package backup

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"time"
)

// Origin is the cluster that made a backup. A restore keeps the name and the ID, and begins a new epoch. So a restored copy
// is another origin than the cluster that it was copied from.
type Origin struct {
	Cluster   string
	ClusterID string
	// Epoch is the time of the restore in Unix seconds, or a small number for a cluster that was never restored.
	Epoch int64
}

// Entry is a complete backup in a Store. Its name holds every field but Size, so a listing needs no key.
type Entry struct {
	Origin
	Taken     time.Time
	Encrypted bool
	Size      int64
}

const (
	timeLayout      = "20060102T150405.000Z"
	encryptedSuffix = ".age"
)

var namePattern = regexp.MustCompile(`^([A-Za-z0-9][A-Za-z0-9._-]*)-(\d{8}T\d{6}\.\d{3}Z)-([A-Za-z0-9-]+)\.(\d+)\.tar(\.age)?$`)

// Name returns the name of the backup's file or object.
func (e Entry) Name() string {
	name := fmt.Sprintf("%s-%s-%s.%d.tar", e.Cluster, e.Taken.UTC().Format(timeLayout), e.ClusterID, e.Epoch)
	if e.Encrypted {
		name += encryptedSuffix
	}
	return name
}

// parseName accepts exactly the names that Entry.Name returns.
func parseName(name string) (Entry, bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return Entry{}, false
	}
	// A time or a number that cannot be parsed fails the comparison below.
	taken, _ := time.Parse(timeLayout, parts[2])
	epoch, _ := strconv.ParseInt(parts[4], 10, 64)
	entry := Entry{Origin: Origin{Cluster: parts[1], ClusterID: parts[3], Epoch: epoch}, Taken: taken, Encrypted: parts[5] != ""}
	return entry, entry.Name() == name
}

// Store is a directory, or a prefix in a bucket. It does not include what lies in directories below it.
type Store interface {
	// URL returns the URL of the file with this name.
	URL(name string) string
	// sizes returns the size of each file, by name.
	sizes(ctx context.Context) (map[string]int64, error)
	get(ctx context.Context, name string) (io.ReadCloser, error)
	// put makes the file appear only once all of r has been stored.
	put(ctx context.Context, name string, r io.Reader) error
	remove(ctx context.Context, name string) error
	// discardUnfinished deletes what interrupted calls of put have left, for the names that match.
	discardUnfinished(ctx context.Context, match func(name string) bool) error
}

// List returns the backups in a store, oldest first. It leaves other files out.
func List(ctx context.Context, store Store) ([]Entry, error) {
	sizes, err := store.sizes(ctx)
	if err != nil {
		return nil, fmt.Errorf("list %s: %w", store.URL(""), err)
	}
	var entries []Entry
	for name, size := range sizes {
		if entry, ok := parseName(name); ok {
			entry.Size = size
			entries = append(entries, entry)
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.Taken.Compare(b.Taken), cmp.Compare(a.Name(), b.Name())) })
	return entries, nil
}

// InputError is a mistake in what the operator gave, as opposed to a failure to reach or read it.
type InputError struct{ error }

func (e InputError) Unwrap() error { return e.error }

func inputErrorf(format string, args ...any) error { return InputError{fmt.Errorf(format, args...)} }
