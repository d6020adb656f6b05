package apply

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	listPageSize = 500
	watchTimeout = 30 * time.Minute

	minRewatchDelay = 25 * time.Millisecond
	// maxOutageFailures stops the backoff from growing while the API server is away, so that watches return with it.
	maxOutageFailures = 5
	// lastingFailures is the number of failures in a row that is worth a warning.
	lastingFailures = 10
)

// watch follows skeg's objects of one kind.
type watch struct {
	resource resource
	stop     context.CancelFunc
	// listed is set once the first list has ended, even in failure.
	listed bool
}

// event is news of one object.
type event struct {
	key             key
	resourceVersion string
	// live is nil if the object has left the watch: it was deleted, or it lost its label.
	live *observation
	// interrupted is a Job that left before it had finished.
	interrupted bool
}

// updateWatches watches the kinds that have goals, and those that can be the cause of a failure.
func (l *loop) updateWatches() {
	served := l.discovery.catalog
	versions := map[schema.GroupKind]string{}
	for kind, traits := range kindTraits {
		if traits.cause {
			versions[kind] = ""
		}
	}
	for k, it := range l.items {
		if _, found := versions[k.groupKind()]; !found || it.goal.wanted() {
			versions[k.groupKind()] = it.goal.version
		}
	}
	for kind, w := range l.watches {
		_, needed := versions[kind]
		if current, _ := served.exact(kind, w.resource.version); !needed || current != w.resource {
			w.stop()
			delete(l.watches, kind)
			l.listEnded(w, nil, "")
			l.reconsider(kind)
		}
	}
	for kind, version := range versions {
		if r, _ := served.nearest(kind, version); r.watchable && l.watches[kind] == nil {
			ctx, stop := context.WithCancel(l.ctx)
			w := &watch{resource: r, stop: stop}
			l.watches[kind] = w
			l.workers.Go(func() { l.follow(ctx, w) })
		}
	}
}

// reconsider looks again at the objects of a kind that is no longer served as it was.
func (l *loop) reconsider(kind schema.GroupKind) {
	for k, it := range l.items {
		if k.groupKind() == kind && it.result != "" {
			it.known = false
			l.enqueue(it)
		}
	}
}

// follow lists and watches until ctx ends. It runs outside the loop.
func (l *loop) follow(ctx context.Context, w *watch) {
	for failures := 0; ; {
		objects, listedAt, err := l.client.list(ctx, w.resource)
		l.post(func() { l.listEnded(w, objects, listedAt) })
		for version := listedAt; err == nil; {
			began := time.Now()
			err = l.client.watch(ctx, w.resource, &version, func(e event) { l.post(func() { l.watched(e) }) })
			if time.Since(began) > time.Second {
				failures = 0
			} else if err == nil {
				err = transportError{errors.New("the watch ended at once")}
			}
		}
		failures++
		if trouble := classify(err); trouble == troubleOffline || trouble == troubleThrottled {
			failures = min(failures, maxOutageFailures)
		}
		if failures == lastingFailures && ctx.Err() == nil {
			l.client.logger.Warn("a kind cannot be watched, so its drift goes unnoticed", zap.Stringer("kind", w.resource.kind), zap.Error(err))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(backoff(minRewatchDelay, maxRetry, failures), retryAfter(err))):
		}
	}
}

// listEnded compares a kind's items with a list of it. objects is nil if there is no list.
func (l *loop) listEnded(w *watch, objects map[key]*observation, resourceVersion string) {
	kind := w.resource.kind
	if objects != nil && w.listed {
		l.causeChanged(kind)
	}
	w.listed = true
	l.unpark(kindKey(kind))
	if objects == nil {
		return
	}
	for k, it := range l.items {
		if k.groupKind() != kind {
			continue
		}
		if live := objects[k]; live != nil {
			l.notice(event{key: k, resourceVersion: live.resourceVersion, live: live})
		} else if it.live != nil || it.busy {
			l.notice(event{key: k, resourceVersion: resourceVersion})
		}
	}
}

func (l *loop) watched(e event) {
	l.notice(e)
	l.causeChanged(e.key.groupKind())
}

func (l *loop) causeChanged(kind schema.GroupKind) {
	if kind == crdKind || kind == apiServiceKind {
		l.rediscover()
	}
	if kindTraits[kind].cause {
		l.wake()
	}
}

// notice takes in news of an object, unless a task has already seen it.
func (l *loop) notice(e event) {
	it := l.items[e.key]
	if it == nil {
		return
	}
	if it.busy {
		// A list that was read before the task's write says less than the events that follow it.
		if it.news == nil || e.live != nil || !it.news.live.covers(e.resourceVersion) {
			it.news = &e
		}
		return
	}
	if it.live.covers(e.resourceVersion) && (it.known || e.live == nil) {
		return
	}
	if e.live == nil && it.result == "" {
		it.live, it.known = nil, true
		return
	}
	if r, _ := l.inventory.get(e.key); e.interrupted && r.Expires {
		r.Expires = false
		l.inventory.put(e.key, r)
	}
	if it.live != nil && e.live != nil && it.live.unready != e.live.unready {
		l.touchAll(it)
		if e.live.unready == "" {
			l.wake() // it may be the backend of a webhook
		}
	}
	if e.live == nil && it.result == resources.ObjectDeleting {
		l.wake()
	}
	// An object that left the watch is read again. Until then it keeps its last readiness.
	if it.known = e.live != nil; it.known {
		it.live = e.live
	}
	l.enqueue(it)
}

func (c *client) selection(r resource) url.Values {
	if kindTraits[r.kind].cause {
		return url.Values{}
	}
	return url.Values{"labelSelector": {ownerLabel + "=" + c.owner}}
}

// list returns the objects that a watch of r would show, and the version from which to watch.
func (c *client) list(ctx context.Context, r resource) (map[key]*observation, string, error) {
	accept := acceptMetadataList
	if r.hasReadiness {
		accept = acceptJSON
	}
	objects, query := map[key]*observation{}, c.selection(r)
	query.Set("limit", strconv.Itoa(listPageSize))
	for {
		data, err := c.do(ctx, request{method: http.MethodGet, path: r.collectionPath(""), query: query, accept: accept})
		if err != nil {
			return nil, "", err
		}
		var page struct {
			Metadata metav1.ListMeta   `json:"metadata"`
			Items    []json.RawMessage `json:"items"`
		}
		if err := json.Unmarshal(data, &page); err != nil {
			return nil, "", fmt.Errorf("decoding a list of %s: %w", r.plural, err)
		}
		for _, item := range page.Items {
			object, err := c.observe(r, item)
			if err != nil {
				return nil, "", err
			}
			objects[object.key] = object
		}
		if page.Metadata.Continue == "" {
			return objects, page.Metadata.ResourceVersion, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// watch delivers the changes after *version, which it advances. It returns nil when the server ends the watch.
func (c *client) watch(ctx context.Context, r resource, version *string, deliver func(event)) error {
	ctx, cancel := context.WithTimeout(ctx, watchTimeout+requestTimeout)
	defer cancel()
	query := c.selection(r)
	query.Set("watch", "true")
	query.Set("allowWatchBookmarks", "true")
	query.Set("resourceVersion", *version)
	query.Set("timeoutSeconds", strconv.Itoa(int(watchTimeout.Seconds())))
	body, err := c.open(ctx, request{method: http.MethodGet, path: r.collectionPath(""), query: query, accept: r.accept()})
	if err != nil {
		return err
	}
	defer body.Close()
	for decoder := json.NewDecoder(body); ; {
		var change struct {
			Type   apiwatch.EventType `json:"type"`
			Object json.RawMessage    `json:"object"`
		}
		if err := decoder.Decode(&change); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return transportError{err}
		}
		if change.Type == apiwatch.Error {
			refused := &apierrors.StatusError{}
			return errors.Join(refused, json.Unmarshal(change.Object, &refused.ErrStatus))
		}
		object, err := c.observe(r, change.Object)
		if err != nil {
			return err
		}
		*version = object.resourceVersion
		switch change.Type {
		case apiwatch.Added, apiwatch.Modified:
			deliver(event{key: object.key, resourceVersion: *version, live: object})
		case apiwatch.Deleted:
			deliver(event{key: object.key, resourceVersion: *version, interrupted: object.expires && !object.finished})
		}
	}
}
