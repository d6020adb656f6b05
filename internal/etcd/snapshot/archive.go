package snapshot

import (
	"io"
	"os"
)

// MaxSize is the size of the largest archive that is restored. It is twice the default quota that skeg gives etcd, without
// counting on compression.
const MaxSize = 16 << 30

// Archive is an archive that can be read more than once.
type Archive interface {
	// Open returns the archive, from its first byte.
	Open() (io.ReadCloser, error)
	// String names the archive in messages.
	String() string
}

// File is the Archive at a path.
type File string

// Open opens the file.
func (f File) Open() (io.ReadCloser, error) { return os.Open(string(f)) }

func (f File) String() string { return string(f) }

// VerifyArchive is Verify for an Archive.
func VerifyArchive(archive Archive) (Info, error) {
	r, err := archive.Open()
	if err != nil {
		return Info{}, err
	}
	defer r.Close()
	return Verify(r)
}
