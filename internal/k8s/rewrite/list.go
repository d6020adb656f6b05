package rewrite

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skeg-project/skeg/internal/k8s/client"
)

// pageSize bounds what the API server reads for one request. The client decodes one item at a time.
const pageSize = "250"

// page is a part of a list. next is empty in the last page.
type page[T any] struct {
	items []T
	next  string
}

// list reads the page that follows cursor. Of each item it keeps only the fields of T.
func list[T any](ctx context.Context, c *Client, resource schema.GroupVersionResource, accept, cursor string) (p page[T], err error) {
	read := func() error {
		query := url.Values{"limit": {pageSize}, "continue": {cursor}}
		return c.get(ctx, pathOf(resource, Name{})+"?"+query.Encode(), accept, p.decode)
	}
	err = client.Retry(ctx, read)
	// Once etcd has compacted a list's revision, the API server offers a token for the same place in the newest data. Objects that
	// were written in between need no rewrite. Without that token, the list starts again.
	if status := statusOf(err); status.Code == http.StatusGone {
		cursor = status.Continue
		err = client.Retry(ctx, read)
	}
	if err != nil {
		return p, fmt.Errorf("listing %s: %w", resource.GroupResource(), err)
	}
	return p, nil
}

func (p *page[T]) decode(d *json.Decoder) error {
	*p = page[T]{}
	_, err := d.Token() // {
	for err == nil && d.More() {
		var field json.Token
		switch field, err = d.Token(); {
		case err != nil:
		case field == "items":
			err = p.decodeItems(d)
		case field == "metadata":
			var metadata metav1.ListMeta
			err = d.Decode(&metadata)
			p.next = metadata.Continue
		default:
			err = d.Decode(new(json.RawMessage))
		}
	}
	if err == nil {
		_, err = d.Token() // }, without which the answer was cut short
	}
	return err
}

func (p *page[T]) decodeItems(d *json.Decoder) error {
	if start, err := d.Token(); err != nil || start == nil { // [ or null
		return err
	}
	for d.More() {
		var item T
		if err := d.Decode(&item); err != nil {
			return err
		}
		p.items = append(p.items, item)
	}
	_, err := d.Token() // ]
	return err
}
