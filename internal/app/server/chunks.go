package server

import (
	"errors"
	"io"
	"slices"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/textfile"
)

// receive copies an upload to w, and refuses it as soon as it passes limit.
func receive(stream interface{ Recv() (*skegv1.Chunk, error) }, w io.Writer, limit int64, what string) error {
	for size := int64(0); ; {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if size += int64(len(chunk.GetData())); size > limit {
			return invalid("%s can be at most %s", what, textfile.FormatSize(limit))
		}
		if _, err := w.Write(chunk.GetData()); err != nil {
			return err
		}
	}
}

// chunkWriter sends what is written to it as a download.
type chunkWriter func(*skegv1.Chunk) error

func (send chunkWriter) Write(data []byte) (int, error) {
	for piece := range slices.Chunk(data, skegv1.MaxChunk) {
		if err := send(&skegv1.Chunk{Data: piece}); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}
