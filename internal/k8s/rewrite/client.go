// Package rewrite makes the API server store objects again, in the version and under the key that it uses now.
//
// An object is rewritten with an empty patch. Its contents never pass through the client, so no field is lost and no field
// manager is added. The API server writes nothing if the stored bytes are current. The package touches only the API server that it
// is given.
package rewrite

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/pkg/kubehttp"
)

const (
	defaultParallel = 16
	// maxStatus bounds how much of an error's body is read.
	maxStatus = 1 << 20

	acceptMetadata     = runtime.ContentTypeJSON + ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	acceptMetadataList = runtime.ContentTypeJSON + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
)

// Pace limits the load on the API servers.
type Pace struct {
	// Parallel is how many objects are written at once. The default is 16.
	Parallel int
	// PerSecond is how many objects are written in a second at most. Zero sets no limit.
	PerSecond int
}

// Client rewrites the objects of one cluster.
type Client struct {
	http     *http.Client
	host     string
	parallel int
	limiter  *rate.Limiter
}

// New returns a client without sending any request.
func New(config *rest.Config, pace Pace) (*Client, error) {
	httpClient, err := kubehttp.NewClient(config)
	if err != nil {
		return nil, err
	}
	c := &Client{http: httpClient, host: config.Host, parallel: cmp.Or(pace.Parallel, defaultParallel), limiter: rate.NewLimiter(rate.Inf, 0)}
	if pace.PerSecond > 0 {
		c.limiter = rate.NewLimiter(rate.Limit(pace.PerSecond), c.parallel)
	}
	return c, nil
}

// Name names an object of a resource.
type Name struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (n Name) String() string { return path.Join(n.Namespace, n.Name) }

// pathOf returns the escaped path of an object, or of the whole resource for the zero Name.
func pathOf(resource schema.GroupVersionResource, name Name) string {
	prefix, namespace := "/apis", ""
	if resource.Group == "" {
		prefix = "/api"
	}
	if name.Namespace != "" {
		namespace = "namespaces/" + name.Namespace
	}
	return path.Join(prefix, resource.Group, resource.Version, namespace, resource.Resource, url.PathEscape(name.Name))
}

// get reads a JSON document. read may be called again if it fails.
func (c *Client) get(ctx context.Context, path, accept string, read func(*json.Decoder) error) error {
	return c.send(ctx, http.MethodGet, path, accept, "", func(body io.Reader) error { return read(json.NewDecoder(body)) })
}

func (c *Client) patch(ctx context.Context, path, patch string) error {
	return c.send(ctx, http.MethodPatch, path, acceptMetadata, patch, func(body io.Reader) error {
		_, _ = io.Copy(io.Discard, body) // the write has succeeded
		return nil
	})
}

// send makes one request. client-go would read a whole answer into memory, and would wait as long as a Retry-After asks.
func (c *Client) send(ctx context.Context, method, path, accept, patch string, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, kubehttp.RequestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, c.host+path, strings.NewReader(patch))
	if err != nil {
		return err
	}
	if request.Header.Set("Accept", accept); patch != "" {
		request.Header.Set("Content-Type", string(types.MergePatchType))
	}
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return read(response.Body)
	}
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(response.Body, maxStatus)).Decode(&status) != nil || status.Message == "" {
		status = metav1.Status{Message: fmt.Sprintf("%s %s: %s", method, request.URL.Path, response.Status)}
	}
	status.Code = int32(response.StatusCode)
	return &apierrors.StatusError{ErrStatus: status}
}

// statusOf returns the API server's answer, or the zero Status if the error is not one.
func statusOf(err error) metav1.Status {
	if answer, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return answer.ErrStatus
	}
	return metav1.Status{}
}
