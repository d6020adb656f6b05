package rewrite

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skeg-project/skeg/internal/k8s/client"
)

const (
	// webhookPatience is how long an object is tried again while a webhook fails. It covers the restart of a webhook's pod.
	webhookPatience = 5 * time.Second
	// giveUpAfter is how long webhooks may fail for every object of a resource, before the other objects are not tried. A webhook
	// that does not answer costs up to 30 s for each.
	giveUpAfter = time.Minute
)

// Refusal is an object that was not rewritten.
type Refusal struct {
	Name Name
	// Reason is the API server's message. It can quote the object.
	Reason string
}

// Result tells what became of some objects. Objects that had been deleted are not counted.
type Result struct {
	// Accepted counts the objects that the API server has stored again, or has found to be current.
	Accepted int
	// Refused is in the order in which the objects were named.
	Refused []Refusal
}

// All rewrites every object of a resource, from cursor on. The empty cursor is the beginning.
//
// After each page, All calls done with the page's result, and with the cursor from which another call would go on. That cursor
// does not expire, and is empty after the last page. An error means that the API server was unavailable, or that done failed.
func (c *Client) All(ctx context.Context, resource schema.GroupVersionResource, cursor string, done func(_ Result, next string) error) error {
	type item struct {
		Metadata Name `json:"metadata"`
	}
	group, ctx := errgroup.WithContext(ctx)
	pages := make(chan page[item]) // the next page is read while this one is written
	var listErr error
	group.Go(func() error {
		defer close(pages)
		for {
			var p page[item]
			if p, listErr = list[item](ctx, c, resource, acceptMetadataList, cursor); listErr != nil {
				return nil // let the page before it finish
			}
			select {
			case pages <- p:
			case <-ctx.Done():
				return ctx.Err()
			}
			if cursor = p.next; cursor == "" {
				return nil
			}
		}
	})
	group.Go(func() error {
		writer := c.Writer(resource)
		for p := range pages {
			names := make([]Name, len(p.items))
			for n, item := range p.items {
				names[n] = item.Metadata
			}
			result, err := writer.Rewrite(ctx, names)
			if err == nil {
				err = done(result, p.next)
			}
			if err != nil {
				return err
			}
		}
		return listErr
	})
	return group.Wait()
}

// Writer rewrites objects of one resource by name. It remembers a failing webhook from one call to the next.
type Writer struct {
	client   *Client
	resource schema.GroupVersionResource

	mu sync.Mutex
	// failingSince is when the API server began to answer every write with an error of its own. failure is the last such error.
	failingSince time.Time
	failure      string
}

// Writer returns a Writer for one pass over a resource.
func (c *Client) Writer(resource schema.GroupVersionResource) *Writer {
	return &Writer{client: c, resource: resource}
}

// Rewrite rewrites the named objects. An error means that the API server was unavailable. The call is safe to repeat.
func (w *Writer) Rewrite(ctx context.Context, names []Name) (Result, error) {
	outcomes := make([]outcome, len(names))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(w.client.parallel)
	for n, name := range names {
		group.Go(func() (err error) {
			if outcomes[n], err = w.rewrite(ctx, name); err != nil {
				return fmt.Errorf("rewriting %s %s: %w", w.resource.GroupResource(), name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return Result{}, err
	}
	var result Result
	for n, o := range outcomes {
		if o.accepted {
			result.Accepted++
		} else if o.refusal != "" {
			result.Refused = append(result.Refused, Refusal{names[n], o.refusal})
		}
	}
	return result, nil
}

// outcome is zero for an object that has been deleted.
type outcome struct {
	accepted bool
	refusal  string
}

func (w *Writer) rewrite(ctx context.Context, name Name) (outcome, error) {
	if failure, failing := w.failingFor(giveUpAfter); failing {
		return outcome{refusal: "not tried, since the objects before it failed: " + failure}, nil
	}
	if err := w.client.limiter.Wait(ctx); err != nil {
		return outcome{}, err
	}
	var err error
	_ = client.Retry(ctx, func() error {
		err = w.client.patch(ctx, pathOf(w.resource, name), "{}")
		w.observe(err)
		if _, failing := w.failingFor(webhookPatience); failing && webhookFailed(err) {
			return nil
		}
		return err
	})
	switch status := statusOf(err); {
	case err == nil:
		return outcome{accepted: true}, nil
	case ctx.Err() != nil:
		return outcome{}, ctx.Err()
	case status.Code == http.StatusNotFound && status.Details != nil && status.Details.Name == name.Name:
		return outcome{}, nil // any other 404 is of a webhook, or of a version that is not served
	case Refused(err):
		return outcome{refusal: status.Message}, nil
	default:
		return outcome{}, err
	}
}

// Refused reports whether an error is the API server's verdict on one object. Any other error says that no request works now.
func Refused(err error) bool {
	return !slices.Contains([]int32{0, http.StatusUnauthorized, http.StatusTooManyRequests, http.StatusServiceUnavailable}, statusOf(err).Code)
}

// webhookFailed reports whether an error is what a webhook that is down causes, be it for admission or for conversion.
func webhookFailed(err error) bool {
	code := statusOf(err).Code
	return code == http.StatusInternalServerError || code == http.StatusGatewayTimeout
}

func (w *Writer) observe(err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !webhookFailed(err) {
		w.failingSince = time.Time{}
		return
	}
	if w.failure = err.Error(); w.failingSince.IsZero() {
		w.failingSince = time.Now()
	}
}

func (w *Writer) failingFor(period time.Duration) (failure string, failing bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure, !w.failingSince.IsZero() && time.Since(w.failingSince) > period
}
