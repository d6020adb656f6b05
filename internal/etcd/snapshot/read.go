package snapshot

import (
	"archive/tar"
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
)

// ErrInvalid marks an archive that cannot be restored, as opposed to a failure to read it.
var ErrInvalid = errors.New("not a usable snapshot")

const (
	tarBlock = 512
	// trailerSize is the zeros after the checksum: the rest of its block, and the two that end a tar file.
	trailerSize = 3*tarBlock - 2*sha256.Size

	// boltMagic is found at boltMagicOffset in etcd's database files.
	boltMagic       = "\xed\xda\x0c\xed"
	boltMagicOffset = 16
)

// Verify reads an archive to its end and checks every byte.
func Verify(r io.Reader) (Info, error) { return Extract(r, io.Discard) }

// VerifyFile is Verify for the archive at a path.
func VerifyFile(path string) (Info, error) { return VerifyArchive(File(path)) }

// Extract is Verify, and also writes etcd's own snapshot to database. After an error, what was written must not be used.
func Extract(r io.Reader, database io.Writer) (Info, error) {
	in, out := &source{Reader: r}, &sink{Writer: database}
	buffered := bufio.NewReader(in)
	var info Info
	err := recognise(buffered)
	if err == nil {
		info, err = unpack(buffered, out)
	}
	switch {
	case err == nil:
		return info, nil
	case in.err != nil:
		return Info{}, fmt.Errorf("read the snapshot: %w", in.err)
	case out.err != nil:
		return Info{}, fmt.Errorf("unpack the snapshot: %w", out.err)
	case errors.Is(err, ErrInvalid):
		return Info{}, err
	case in.ended && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)):
		return Info{}, fmt.Errorf("%w: it is truncated after %d bytes; copy it again, or use another", ErrInvalid, in.size)
	default:
		return Info{}, fmt.Errorf("%w: it is damaged (%w); copy it again, or use another", ErrInvalid, err)
	}
}

// recognise refuses a file that does not begin like an archive.
func recognise(r *bufio.Reader) error {
	head, _ := r.Peek(boltMagicOffset + len(boltMagic)) // a short file is judged by the bytes that it has
	switch {
	case bytes.HasPrefix([]byte(infoEntry), head[:min(len(head), len(infoEntry))]):
		return nil
	case len(head) > boltMagicOffset && string(head[boltMagicOffset:]) == boltMagic:
		return fmt.Errorf("%w: it is a bare etcd database, which lacks the keys that a restore needs; use a file from `skegctl etcd snapshot`", ErrInvalid)
	default:
		return fmt.Errorf("%w: it is not a file from `skegctl etcd snapshot`", ErrInvalid)
	}
}

func unpack(r io.Reader, database io.Writer) (Info, error) {
	sum := sha256.New()
	archive := tar.NewReader(io.TeeReader(r, sum))
	info, err := readInfo(archive)
	if err != nil {
		return Info{}, err
	}
	if err := readDatabase(archive, database, info.DatabaseSize); err != nil {
		return Info{}, err
	}
	if err := next(archive, checksumEntry); err != nil {
		return Info{}, err
	}
	want := append(hex.AppendEncode(nil, sum.Sum(nil)), make([]byte, trailerSize)...)
	// Read from r directly, because the tar reader notices neither a missing trailer nor data after the trailer.
	rest, err := io.ReadAll(io.LimitReader(r, int64(len(want))+1))
	switch {
	case err != nil:
		return Info{}, err
	case len(rest) < len(want):
		return Info{}, io.ErrUnexpectedEOF
	case len(rest) > len(want):
		return Info{}, errors.New("data follows its end")
	case !bytes.Equal(rest, want):
		return Info{}, errors.New("the checksum does not match")
	}
	_, err = info.Keys()
	return info, err
}

func readInfo(archive *tar.Reader) (Info, error) {
	if err := next(archive, infoEntry); err != nil {
		return Info{}, err
	}
	text, err := io.ReadAll(io.LimitReader(archive, maxInfoSize))
	if err != nil {
		return Info{}, err
	}
	// A newer format may give the other fields other types, so check the format number even if decoding fails.
	var info Info
	err = json.Unmarshal(text, &info)
	switch {
	case info.Format > Format:
		return Info{}, fmt.Errorf("%w: it has format %d, and this version of skeg reads up to %d; use a newer skeg", ErrInvalid, info.Format, Format)
	case err != nil || info.Format < 1:
		// The decoder's message could quote part of a key.
		return Info{}, errors.New(infoEntry + " cannot be decoded")
	}
	return info, nil
}

func readDatabase(archive *tar.Reader, database io.Writer, size int64) error {
	if err := next(archive, databaseEntry); err != nil {
		return err
	}
	decompressor, err := zstd.NewReader(archive, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	check := newDatabaseCheck()
	copied, err := io.Copy(io.MultiWriter(database, check), io.LimitReader(decompressor, size+1))
	if err != nil {
		return err
	}
	if copied < size {
		return io.ErrUnexpectedEOF
	}
	if copied > size || !check.intact() {
		return errors.New("the database does not match its hash")
	}
	return nil
}

func next(archive *tar.Reader, name string) error {
	header, err := archive.Next()
	if err == nil && header.Name != name {
		return fmt.Errorf("%s is missing", name)
	}
	return err
}

// source records how its reader ended, so that Extract can tell a read error from a truncated or a damaged file.
type source struct {
	io.Reader
	size  int64
	ended bool
	err   error
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	s.size += int64(n)
	if errors.Is(err, io.EOF) {
		s.ended = true
	} else if err != nil {
		s.err = err
	}
	return n, err
}

// sink remembers its writer's error, so that a full disk is not blamed on the archive.
type sink struct {
	io.Writer
	err error
}

func (s *sink) Write(p []byte) (n int, err error) {
	n, s.err = s.Writer.Write(p)
	return n, s.err
}
