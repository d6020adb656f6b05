package server

import (
	"context"
	"sync"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/protobuf"
	"github.com/cosi-project/runtime/pkg/state"
)

// encodingLife is how long an encoding waits for other watchers to want it too.
const encodingLife = 5 * time.Second

// encodingOnce is a state whose watches yield resources that are encoded already, once for all watchers.
// The stock server encodes each event for each watcher, and YAML is most of its work.
type encodingOnce struct {
	state.CoreState
	// censor applies to all that it yields.
	censor    censor
	encodings sync.Map // version to func() (*protobuf.Resource, error)
}

// version names one state of one resource. A resource that is made again starts its numbers again, hence the time.
type version struct {
	kind, id string
	number   uint64
	updated  int64
}

func (e *encodingOnce) encode(r resource.Resource) resource.Resource {
	if r == nil || resource.IsTombstone(r) {
		return r
	}
	md := r.Metadata()
	key := version{md.Type(), md.ID(), md.Version().Value(), md.Updated().UnixNano()}
	encoding, found := e.encodings.Load(key)
	if !found {
		encoding, found = e.encodings.LoadOrStore(key, sync.OnceValues(func() (*protobuf.Resource, error) { return protobuf.FromResource(e.censor.resource(r)) }))
		if !found {
			time.AfterFunc(encodingLife, func() { e.encodings.Delete(key) })
		}
	}
	if encoded, err := encoding.(func() (*protobuf.Resource, error))(); err == nil {
		return encoded
	}
	return e.censor.resource(r) // the stock server tries again, and reports the error
}

func (e *encodingOnce) event(event state.Event) state.Event {
	event.Resource, event.Old = e.encode(event.Resource), e.encode(event.Old)
	return event
}

func (e *encodingOnce) Get(ctx context.Context, pointer resource.Pointer, options ...state.GetOption) (resource.Resource, error) {
	r, err := e.CoreState.Get(ctx, pointer, options...)
	if err != nil {
		return nil, err
	}
	return e.censor.resource(r), nil
}

func (e *encodingOnce) List(ctx context.Context, kind resource.Kind, options ...state.ListOption) (resource.List, error) {
	list, err := e.CoreState.List(ctx, kind, options...)
	for i, r := range list.Items {
		list.Items[i] = e.censor.resource(r)
	}
	return list, err
}

func (e *encodingOnce) Watch(ctx context.Context, pointer resource.Pointer, out chan<- state.Event, options ...state.WatchOption) error {
	return e.CoreState.Watch(ctx, pointer, through(ctx, out, e.event), options...)
}

func (e *encodingOnce) WatchKind(ctx context.Context, kind resource.Kind, out chan<- state.Event, options ...state.WatchKindOption) error {
	return e.CoreState.WatchKind(ctx, kind, through(ctx, out, e.event), options...)
}

func (e *encodingOnce) WatchKindAggregated(ctx context.Context, kind resource.Kind, out chan<- []state.Event, options ...state.WatchKindOption) error {
	return e.CoreState.WatchKindAggregated(ctx, kind, through(ctx, out, func(events []state.Event) []state.Event {
		encoded := make([]state.Event, len(events))
		for i, event := range events {
			encoded[i] = e.event(event)
		}
		return encoded
	}), options...)
}

// through returns a channel whose values reach out by way of convert. It buffers nothing.
func through[T any](ctx context.Context, out chan<- T, convert func(T) T) chan<- T {
	in := make(chan T)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case value := <-in:
				select {
				case <-ctx.Done():
					return
				case out <- convert(value):
				}
			}
		}
	}()
	return in
}
