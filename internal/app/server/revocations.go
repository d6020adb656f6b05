package server

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/state"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/credential"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/resources"
)

const registryRetry = time.Second

func revokedError(id string) error {
	return status.Errorf(codes.Unauthenticated, "credential %s has been revoked; an admin can issue another with `skegctl credentials`", id)
}

// revoked asks what is on the disk and what has been heard since, which a full disk may lack. It never asks etcd.
func (s *server) revoked(ctx context.Context, id string) bool {
	view, heard := reconcile.Current[unlisted.View](ctx, s.State)
	return s.onDisk(ctx).Revoked.Has(id) || (heard && view.Revoked.Has(id)) || s.known(ctx).Revoked.Has(id)
}

// endRevokedCalls runs until ctx ends.
func (s *server) endRevokedCalls(ctx context.Context) {
	for ctx.Err() == nil {
		watching, stop := context.WithCancel(ctx)
		events := make(chan state.Event)
		err := s.State.Watch(watching, resources.New(resources.Current, unlisted.View{}).Metadata(), events)
		// A watch that falls behind ends with an error, and the next begins with the newest view.
		for err == nil {
			select {
			case <-ctx.Done():
				err = ctx.Err()
			case event := <-events:
				err = event.Error
				if view, ok := event.Resource.(*resources.Resource[unlisted.View]); ok {
					for id := range view.Value().Revoked {
						s.calls.revoke(id)
					}
				}
			}
		}
		stop()
	}
}

// sightings are the credentials that a node has come across. etcd lacks one that was made from a node's disk,
// as the first is, or after the snapshot that has since been restored.
type sightings struct {
	mu       sync.Mutex
	seen     map[string]time.Time // by ID, to the expiry
	unlisted map[string]credential.Credential
	// news receives when there is something to enrol.
	news chan struct{}
}

func (s *sightings) add(c credential.Credential) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, seen := s.seen[c.ID]; seen || c.Expires.Before(time.Now()) {
		return
	}
	maps.DeleteFunc(s.seen, func(_ string, expires time.Time) bool { return expires.Before(time.Now()) })
	s.seen[c.ID], s.unlisted[c.ID] = c.Expires, c
	select {
	case s.news <- struct{}{}:
	default:
	}
}

// enrol puts the sightings on record.
func (s *server) enrol(ctx context.Context) error {
	s.sightings.mu.Lock()
	pending := maps.Clone(s.sightings.unlisted)
	s.sightings.mu.Unlock()
	for id, c := range pending {
		if err := s.Store.PutCredential(ctx, c); err != nil {
			return err
		}
		s.sightings.mu.Lock()
		delete(s.sightings.unlisted, id)
		s.sightings.mu.Unlock()
	}
	return nil
}

// keepRegistry gives etcd the credentials and revocations that only this node knows of, until ctx ends.
func (s *server) keepRegistry(ctx context.Context) {
	// The first skegconfig must be there to revoke even if nobody has used it yet.
	first, _ := client.LoadConfig(s.Dir.Skegconfig())
	for _, context := range first.Contexts {
		if c, err := credential.Parse(context.Crt); err == nil {
			s.sightings.add(c)
		}
	}
	for {
		var retry <-chan time.Time
		view, changed := s.Store.Latest()
		if view != nil && view.Head != nil && (s.revokeAgain(ctx, view) != nil || s.enrol(ctx) != nil) {
			changed, retry = nil, time.After(registryRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-s.sightings.news:
		case <-retry:
		}
	}
}

// revokeAgain mends an etcd that was restored from before a revocation.
func (s *server) revokeAgain(ctx context.Context, view *store.View) error {
	for id, expires := range s.onDisk(ctx).Revoked {
		if !view.Revoked.Has(id) && expires.After(time.Now()) {
			if err := s.Store.Revoke(ctx, id, expires); err != nil {
				return err
			}
		}
	}
	return nil
}
