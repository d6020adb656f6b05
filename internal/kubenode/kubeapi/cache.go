package kubeapi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// reconnect is shorter than client-go's half minute: a rollout restarts API servers, and then waits on these watches.
var reconnect = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 10, Cap: 3 * time.Second}

var errNoAnswer = errors.New("the API server has not answered")

// Cache holds the objects that match a query, and follows them through restarts of the API server.
// The objects that it returns are shared, and must not be changed.
type Cache[T Object] struct {
	resource Resource[T]
	query    Query[T]
	onChange func(key string)
	changed  chan struct{}

	mu      sync.Mutex
	objects map[string]T
	err     error
}

// Follow keeps a cache until ctx ends. It calls onChange, if that is not nil, with the [Key] of each object that has
// come, changed or gone.
func (r Resource[T]) Follow(ctx context.Context, q Query[T], onChange func(key string)) *Cache[T] {
	c := &Cache[T]{resource: r, query: q, onChange: onChange, changed: make(chan struct{}, 1), err: errNoAnswer}
	var kind T
	source := feed[T]{c}
	lists := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: source.list, WatchFuncWithContext: source.watch}, source)
	reflector := cache.NewReflectorWithOptions(lists, kind, source, cache.ReflectorOptions{Name: r.plural, Backoff: new(reconnect)})
	go reflector.RunWithContext(quiet(ctx))
	return c
}

// quiet keeps client-go from logging to stderr what is also returned as an error.
func quiet(ctx context.Context) context.Context { return klog.NewContext(ctx, klog.Logger{}) }

// Changed delivers a value after the objects, or the result of Err, have changed. It serves one reader.
func (c *Cache[T]) Changed() <-chan struct{} { return c.changed }

// Filled reports whether the objects have been read at least once.
func (c *Cache[T]) Filled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.objects != nil
}

// Err says why the cache is empty or may be behind. It is nil while the API server answers.
func (c *Cache[T]) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		return nil
	}
	return fmt.Errorf("watching %s: %w", c.resource.plural, c.err)
}

// Failing is as Err, but is nil while the first request is on its way.
func (c *Cache[T]) Failing() error {
	if err := c.Err(); !errors.Is(err, errNoAnswer) {
		return err
	}
	return nil
}

// Get returns the object with a [Key], or nil.
func (c *Cache[T]) Get(key string) T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.objects[key]
}

// All returns the objects, in no order.
func (c *Cache[T]) All() []T {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.objects))
}

func (c *Cache[T]) change(edit func() (keys []string)) {
	c.mu.Lock()
	keys := edit()
	c.mu.Unlock()
	if c.onChange != nil {
		for _, key := range keys {
			c.onChange(key)
		}
	}
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// feed is the side of a cache that client-go's reflector sees: its source, and its store.
type feed[T Object] struct{ *Cache[T] }

// IsWatchListSemanticsUnSupported asks for a list and then a watch, which every supported API server serves alike.
func (feed[T]) IsWatchListSemanticsUnSupported() bool { return true }

// list ignores the reflector's options, which would accept old data.
func (f feed[T]) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	objects, resourceVersion, err := f.resource.list(ctx, f.query)
	if err != nil {
		f.note(ctx, err)
		return nil, err
	}
	list := &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: resourceVersion}}
	for _, object := range objects {
		list.Items = append(list.Items, runtime.RawExtension{Object: object})
	}
	return list, nil
}

func (f feed[T]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	events, err := f.resource.search(f.query, options).Watch(ctx)
	f.note(ctx, err)
	return events, err
}

func (f feed[T]) note(ctx context.Context, err error) {
	if ctx.Err() == nil {
		f.change(func() []string {
			f.err = err
			return nil
		})
	}
}

func (f feed[T]) Add(item any) error { return f.Update(item) }

func (f feed[T]) Update(item any) error {
	object := f.query.trim(item.(T))
	f.change(func() []string {
		f.objects[Key(object)] = object
		return []string{Key(object)}
	})
	return nil
}

func (f feed[T]) Delete(item any) error {
	key := Key(item.(T))
	f.change(func() []string {
		delete(f.objects, key)
		return []string{key}
	})
	return nil
}

func (f feed[T]) Replace(items []any, _ string) error {
	objects := make(map[string]T, len(items))
	for _, item := range items {
		objects[Key(item.(T))] = item.(T)
	}
	f.change(func() []string {
		keys := slices.AppendSeq(slices.Collect(maps.Keys(f.objects)), maps.Keys(objects))
		f.objects, f.err = objects, nil
		return keys
	})
	return nil
}

func (feed[T]) Resync() error { return nil }
