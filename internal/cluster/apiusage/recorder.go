package apiusage

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/skeg-project/skeg/internal/node/statedir"
)

// Recorder keeps a node's Record. It is safe for concurrent use.
type Recorder struct {
	server Server
	file   statedir.File[Record]
	latest atomic.Pointer[Record]
	// turn keeps samples in order. Its holder owns saved.
	turn  chan struct{}
	saved Record
}

// NewRecorder continues the record in a state directory. A record that cannot be read starts over, and its Since then says so.
func NewRecorder(dir statedir.Dir, server Server) *Recorder {
	r := &Recorder{server: server, file: statedir.FileAt[Record](dir.APIUsage()), turn: make(chan struct{}, 1)}
	if saved, _, err := r.file.Read(); err == nil {
		r.saved = saved
	}
	r.latest.Store(new(r.saved))
	return r
}

// Record returns the record as of the last sample.
func (r *Recorder) Record() Record { return *r.latest.Load() }

// Sample adds a sample to the record. It writes to the disk only after a request or a restart of the API server.
func (r *Recorder) Sample(ctx context.Context) error {
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	sample, err := Take(ctx, r.server)
	if err != nil {
		return err
	}
	next := r.Record().With(sample)
	r.latest.Store(&next)
	if next.Started.Equal(r.saved.Started) && slices.Equal(next.Uses, r.saved.Uses) {
		return nil
	}
	if err := r.file.Write(next); err != nil {
		return err
	}
	r.saved = next
	return nil
}
