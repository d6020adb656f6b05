package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"filippo.io/age"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/pkg/textfile"
)

// Backup is a verified snapshot that can be read any number of times. It is a snapshot.Archive.
type Backup struct {
	Info      snapshot.Info
	Encrypted bool

	name       string
	file       *os.File
	identities []age.Identity
	temporary  bool
}

// Open finds a backup, decrypts it and checks every byte. The location is a path, or a file://, s3:// or https:// URL.
// A directory or a prefix stands for its newest backup. The caller must call Close.
func Open(ctx context.Context, location string, o Options) (*Backup, error) {
	at, err := o.locate(location)
	if err != nil {
		return nil, err
	}
	b := &Backup{}
	if b.identities, err = readIdentities(o.IdentityFiles); err != nil {
		return nil, err
	}
	var body io.ReadCloser
	if body, b.name, err = fetch(ctx, at, o.S3); err == nil {
		err = b.load(ctx, body)
	}
	switch {
	case err == nil:
		return b, nil
	case b.name == "":
		return nil, err
	default:
		b.Close()
		return nil, fmt.Errorf("%s: %w", b.name, err)
	}
}

// load verifies body, and keeps it or a copy of it in b.file.
func (b *Backup) load(ctx context.Context, body io.ReadCloser) error {
	if file, ok := body.(*os.File); ok {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			b.file = file
			return b.verify(ctx, file, io.Discard)
		}
	}
	defer body.Close()
	// A download or a pipe can be read only once. Its copy is encrypted with a key that exists only in memory.
	key, err := age.GenerateX25519Identity()
	if err != nil {
		return err
	}
	if b.file, err = os.CreateTemp("", "skeg-backup-"); err != nil {
		return err
	}
	b.temporary = os.Remove(b.file.Name()) != nil // Windows cannot delete an open file
	spool, err := age.Encrypt(b.file, key.Recipient())
	if err != nil {
		return err
	}
	if err := b.verify(ctx, body, spool); err != nil {
		return err
	}
	b.identities = []age.Identity{key}
	return spool.Close()
}

// verify decrypts and checks r, and writes the clear archive to spool.
func (b *Backup) verify(ctx context.Context, r io.Reader, spool io.Writer) error {
	in := &input{ctx: ctx, from: r}
	archive, encrypted, err := decrypt(in, b.identities)
	unusable := err != nil
	if err == nil {
		b.Encrypted = encrypted
		b.Info, err = snapshot.Verify(io.TeeReader(archive, spool))
	}
	switch {
	case in.err != nil:
		return in.err
	case errors.Is(err, errDamaged):
		return InputError{errDamaged}
	case unusable, errors.Is(err, snapshot.ErrInvalid):
		return InputError{err}
	default:
		return err
	}
}

// String returns the backup's path or URL, without any secret in it.
func (b *Backup) String() string { return b.name }

// Open returns the decrypted archive, from its first byte.
func (b *Backup) Open() (io.ReadCloser, error) {
	archive, _, err := decrypt(io.NewSectionReader(b.file, 0, math.MaxInt64), b.identities)
	return io.NopCloser(archive), err
}

// Close releases the backup, and deletes the copy of a download.
func (b *Backup) Close() {
	_ = b.file.Close() // nothing that was written to it is needed any more
	if b.temporary {
		_ = os.Remove(b.file.Name())
	}
}

// input counts what is read, and ends with ctx or at snapshot.MaxSize. It remembers its error, so that a broken connection is
// not blamed on the backup.
type input struct {
	ctx  context.Context
	from io.Reader
	size int64
	err  error
}

func (in *input) Read(p []byte) (n int, err error) {
	if err = in.ctx.Err(); err == nil {
		n, err = in.from.Read(p)
	}
	if in.size += int64(n); in.size > snapshot.MaxSize {
		err = inputErrorf("it is larger than the limit of %s", textfile.FormatSize(snapshot.MaxSize))
	}
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		// The wrapping matters: the S3 client takes a bare io.ErrUnexpectedEOF for the end of an upload.
		in.err = fmt.Errorf("after %d bytes: %w", in.size, err)
		return n, in.err
	}
	return n, err
}
