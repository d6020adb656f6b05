package checks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/pkg/config"
)

const pageSize = 200

var errNotServed = errors.New("the kind is not served")

// list visits the selected objects, page by page. It names no resourceVersion, so the API server answers with nothing stale.
func (e *Evaluator) list(ctx context.Context, objects config.CheckedObjects, visit func(*unstructured.Unstructured) error) error {
	path, err := e.locate(ctx, objects)
	if err != nil {
		return err
	}
	for next := ""; ; {
		var page unstructured.UnstructuredList
		request := e.client.Get().AbsPath(path).Param("limit", strconv.Itoa(pageSize)).Param("labelSelector", objects.Selector).Param("continue", next)
		if err := read(ctx, request, &page); err != nil {
			return err
		}
		for i := range page.Items {
			if err := visit(&page.Items[i]); err != nil {
				return err
			}
		}
		if next = page.GetContinue(); next == "" {
			return nil
		}
	}
}

// locate returns the path of the objects' collection.
func (e *Evaluator) locate(ctx context.Context, objects config.CheckedObjects) (string, error) {
	path := "/apis/" + objects.APIVersion
	if objects.APIVersion == "v1" {
		path = "/api/v1"
	}
	var served metav1.APIResourceList
	if err := read(ctx, e.client.Get().AbsPath(path), &served); err != nil {
		return "", err
	}
	n := slices.IndexFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Kind == objects.Kind && !strings.Contains(r.Name, "/") })
	switch {
	case n < 0:
		return "", errNotServed
	case objects.Namespace == "":
		return path + "/" + served.APIResources[n].Name, nil
	case !served.APIResources[n].Namespaced:
		return "", fmt.Errorf("objects of the kind %s are in no namespace; remove `namespace`", objects.Kind)
	default:
		return path + "/namespaces/" + objects.Namespace + "/" + served.APIResources[n].Name, nil
	}
}

// read decodes an answer. Its errors leave out the API server's message, in which a conversion webhook may quote an object.
func read[T metav1.APIResourceList | unstructured.UnstructuredList](ctx context.Context, request *rest.Request, into *T) error {
	data, err := request.DoRaw(ctx)
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	switch {
	case apierrors.IsNotFound(err):
		return errNotServed
	case answered:
		code := int(refusal.Status().Code)
		return fmt.Errorf("its objects cannot be listed: the API server answers %d %s", code, http.StatusText(code))
	case err != nil:
		return errors.New("its objects cannot be listed: no API server answers")
	case json.Unmarshal(data, into) != nil:
		return errors.New("its objects cannot be listed: the API server's answer is malformed")
	}
	return nil
}
