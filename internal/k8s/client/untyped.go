package client

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// untypedPageSize is small, because a CustomResourceDefinition can have a megabyte.
const untypedPageSize = "20"

// ListAt lists a resource whose Go types skegd does not link, and keeps the fields of T. path is as for [API.CanList].
func ListAt[T any](ctx context.Context, a *API, path string) (items []T, _ error) {
	for cursor := ""; ; {
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}
		body, err := send(ctx, a.Nodes.client.Get().MaxRetries(0).AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).
			Param("limit", untypedPageSize).Param("continue", cursor)).Raw()
		if err == nil {
			err = json.Unmarshal(body, &page)
		}
		if err != nil {
			return nil, fmt.Errorf("listing %s: %w", path, err)
		}
		if items, cursor = append(items, page.Items...), page.Metadata.Continue; cursor == "" {
			return items, nil
		}
	}
}
