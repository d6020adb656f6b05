package apiusage

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/model/versions"
)

const (
	// Retention is how long a request is remembered. It is long enough to see a monthly job.
	Retention = 35 * 24 * time.Hour
	// startJitter is how far a process's start time may seem to move: the kernel derives it from the wall clock on each reading.
	startJitter = 2 * time.Second
)

// Record is what one node remembers. It has one entry for each API, so Kubernetes' own list of APIs bounds its size.
type Record struct {
	// Since is when the first sampled API server started.
	Since time.Time `json:"since"`
	// Started and Sampled are the times of the last sample.
	Started time.Time `json:"started"`
	Sampled time.Time `json:"sampled"`
	// Uses is sorted by API.
	Uses []Use `json:"uses,omitempty"`
}

// Use is the last request for an API.
type Use struct {
	API       API            `json:"api"`
	RemovedIn versions.Minor `json:"removedIn"`
	// The request came between After and Before.
	After  time.Time `json:"after"`
	Before time.Time `json:"before"`
	// Requests is the count of the last sample. It is zero if the API server has restarted since the request.
	Requests int64 `json:"requests,omitempty"`
}

// With returns the record after a later sample.
func (r Record) With(sample Sample) Record {
	next := Record{Since: cmp.Or(r.Since, sample.Started), Started: sample.Started, Sampled: sample.Taken}
	after := r.Sampled
	if sample.Started.Sub(r.Started).Abs() > startJitter {
		r, after = r.Stopped(), sample.Started
	}
	uses := map[API]Use{}
	for _, use := range r.Uses {
		uses[use.API] = use
	}
	for api, count := range sample.Counts {
		use := Use{API: api, RemovedIn: count.RemovedIn, After: after, Before: sample.Taken, Requests: count.Requests}
		if count.Watched {
			use.After = sample.Taken
		}
		if count.Watched || count.Requests != uses[api].Requests {
			uses[api] = use
		}
	}
	for _, use := range uses {
		// An old entry stays while the API server still counts its requests. Otherwise they would seem new in the next sample.
		if use.Requests > 0 || sample.Taken.Sub(use.Before) < Retention {
			next.Uses = append(next.Uses, use)
		}
	}
	slices.SortFunc(next.Uses, func(a, b Use) int { return strings.Compare(a.API.String(), b.API.String()) })
	return next
}

// Stopped returns the record once its API server has stopped, and so has lost its counts.
func (r Record) Stopped() Record {
	r.Uses = slices.Clone(r.Uses)
	for i := range r.Uses {
		r.Uses[i].Requests = 0
	}
	return r
}
