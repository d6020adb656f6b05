package store

import (
	"context"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	pacePerMember, slowestPace = 200 * time.Microsecond, time.Second
	// progressInterval is how often a caller that waits for the watch has etcd asked how far the watch has come.
	progressInterval = 5 * time.Millisecond
)

// Pace is the least time between two passes over all members for changes that concern only workers. Workers cause changes in
// proportion to their number, so a pass for each change would cost in proportion to its square.
func Pace(state *records.ClusterState) time.Duration {
	return min(time.Duration(len(state.Members))*pacePerMember, slowestPace)
}

// watch follows etcd from state on, until the watch breaks. It announces most changes at once, and those of workers at the Pace.
func (s *Store) watch(ctx context.Context, state *records.ClusterState) (err error) {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	s.startFrom(state)
	replies := s.client.Watch(ctx, livePrefix, clientv3.WithRange(clientv3.GetPrefixRangeEnd(logPrefix)), clientv3.WithRev(state.EtcdRevision+1))
	var announced time.Time
	var due <-chan time.Time
	for err == nil {
		select {
		case <-s.lagging:
			_ = s.client.RequestProgress(ctx) // the caller asks again
			continue
		case <-due:
		case reply, open := <-replies:
			if !open || reply.Err() != nil {
				return nil
			}
			events := s.receive(reply)
			if len(events) == 0 {
				continue
			}
			if wait := Pace(state) - time.Since(announced); wait > 0 && onlyOfWorkers(state, events) {
				if due = time.After(wait); anyBelow(events, memberPrefix) {
					_, err = s.applyPending() // a worker calls as soon as it has joined, and has to be known by then
				}
				continue
			}
		}
		state, err = s.applyPending()
		s.announce()
		announced, due = time.Now(), nil
	}
	return err
}

// onlyOfWorkers reports whether the events are all of the kinds that workers cause, directly or through a rollout's progress.
func onlyOfWorkers(state *records.ClusterState, events []*mvccpb.KeyValue) bool {
	for _, kv := range events {
		key := string(kv.Key)
		paced := key == decidedKey || key == rewritesKey || strings.HasPrefix(key, rolloutPrefix)
		for _, prefix := range []string{memberPrefix, onlinePrefix, reportPrefix, grantPrefix, nodeUpdatePrefix, nodeStepPrefix} {
			if name, below := strings.CutPrefix(key, prefix); below {
				node, _, _ := strings.Cut(name, "/")
				paced = state.Members[node].Role != config.RoleControlPlane
			}
		}
		if !paced {
			return false
		}
	}
	return true
}

func (s *Store) startFrom(state *records.ClusterState) {
	s.mu.Lock()
	s.state, s.pending = state, nil
	s.advance(state.EtcdRevision)
	s.mu.Unlock()
	s.announce()
}

// receive adds a reply's events to the pending ones, and returns them.
func (s *Store) receive(reply clientv3.WatchResponse) (events []*mvccpb.KeyValue) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, event := range reply.Events {
		events = append(events, event.Kv)
	}
	if s.pending = append(s.pending, events...); len(events) > 0 {
		s.advance(events[len(events)-1].ModRevision)
	} else if reply.IsProgressNotify() {
		s.advance(reply.Header.Revision)
	}
	return events
}

// advance needs the mutex.
func (s *Store) advance(seen int64) {
	s.seen = seen
	close(s.advanced)
	s.advanced = make(chan struct{})
}

// applyPending returns the state with every event that the watch has received.
func (s *Store) applyPending() (*records.ClusterState, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.pending) == 0 {
		return s.state, nil
	}
	state := clone(s.state, s.pending)
	for _, kv := range s.pending {
		if err := applyEvent(state, s.codec, kv); err != nil {
			return nil, err
		}
		state.EtcdRevision = kv.ModRevision
	}
	s.state, s.pending = state, nil
	return state, nil
}

func (s *Store) announce() {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.changed = make(chan struct{})
}

// catchUp waits until the watch has received everything that was written before the call. Kubernetes' writes raise etcd's revision
// too, so often only a progress notification can tell that nothing is missing.
func (s *Store) catchUp(ctx context.Context) error {
	reply, err := s.read(ctx, nil, clientv3.OpGet(floorKey, clientv3.WithCountOnly()))
	if err != nil {
		return err
	}
	for ask := time.After(0); ; {
		s.mu.Lock()
		seen, advanced := s.seen, s.advanced
		s.mu.Unlock()
		if seen >= reply.Header.Revision {
			return nil
		}
		select {
		case <-advanced:
		case <-ask:
			select {
			case s.lagging <- struct{}{}:
			default:
			}
			ask = time.After(progressInterval)
		case <-ctx.Done():
			return records.ErrUnreachable
		}
	}
}

// awaitLatest waits until Latest includes everything that was written before the call. Unlike Current, it keeps to the Pace.
func (s *Store) awaitLatest(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout+slowestPace)
	defer cancel()
	if err := s.catchUp(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	applied, changed := len(s.pending) == 0, s.changed
	s.mu.Unlock()
	if applied {
		return nil
	}
	select {
	case <-changed:
	case <-ctx.Done():
		return records.ErrUnreachable
	}
	_, err := s.applyPending() // the announcement may have been of the state before
	return err
}
