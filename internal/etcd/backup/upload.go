package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
)

// ErrFull marks an upload for which the store has no room.
var ErrFull = errors.New("there is no room left")

// Uploader stores one origin's backups. It touches no file of another origin. Only one Uploader of an origin may work at a time.
type Uploader struct {
	Store  Store
	Origin Origin
	// Recipients are age recipients. They are required, unless Unencrypted is set.
	Recipients  []string
	Unencrypted bool
	// Keep is how many backups Prune leaves.
	Keep int
}

// Upload stores a snapshot archive that was taken at the given time. The archive is verified as it is sent, and the backup
// appears only if all of it was sound and has arrived.
func (u Uploader) Upload(ctx context.Context, archive io.Reader, taken time.Time) (Entry, error) {
	// What an interrupted upload has left may be what has filled the store. Prune tries again, and reports a failure.
	_ = u.Store.discardUnfinished(ctx, u.owns)

	entry := Entry{Origin: u.Origin, Taken: taken.UTC().Truncate(time.Millisecond), Encrypted: !u.Unencrypted}
	r, w := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		w.CloseWithError(u.write(w, archive))
	}()
	in := &input{ctx: ctx, from: r}
	err := u.Store.put(ctx, entry.Name(), in)
	r.Close()
	<-written
	if err != nil {
		return Entry{}, fmt.Errorf("upload to %s: %w", u.Store.URL(""), err)
	}
	entry.Size = in.size
	return entry, nil
}

func (u Uploader) write(w io.Writer, archive io.Reader) error {
	if u.Unencrypted {
		_, err := snapshot.Verify(io.TeeReader(archive, w))
		return err
	}
	encrypted, err := Encrypt(w, u.Recipients)
	if err != nil {
		return err
	}
	if _, err := snapshot.Verify(io.TeeReader(archive, encrypted)); err != nil {
		return err
	}
	return encrypted.Close()
}

// Prune deletes the origin's oldest backups, and the parts of its interrupted uploads. It deletes no backup unless the store
// lists uploaded at its full size. It always keeps that one, even if others seem newer: the clock may have been set back.
func (u Uploader) Prune(ctx context.Context, uploaded Entry) error {
	entries, err := List(ctx, u.Store)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(entries, func(e Entry) bool { return e.Name() == uploaded.Name() && e.Size == uploaded.Size }) {
		return fmt.Errorf("%s was uploaded, but is not listed with its %d bytes", u.Store.URL(uploaded.Name()), uploaded.Size)
	}
	others := slices.DeleteFunc(entries, func(e Entry) bool { return e.Origin != u.Origin || e.Name() == uploaded.Name() })
	for _, old := range others[:max(0, len(others)-max(0, u.Keep-1))] {
		if err := u.Store.remove(ctx, old.Name()); err != nil {
			return fmt.Errorf("delete %s: %w", u.Store.URL(old.Name()), err)
		}
	}
	if err := u.Store.discardUnfinished(ctx, u.owns); err != nil {
		return fmt.Errorf("delete the parts of interrupted uploads in %s: %w", u.Store.URL(""), err)
	}
	return nil
}

func (u Uploader) owns(name string) bool {
	entry, ok := parseName(name)
	return ok && entry.Origin == u.Origin
}
