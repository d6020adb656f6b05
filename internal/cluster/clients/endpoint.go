package clients

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

// endpointTimeout is short because an operator waits for the result, and some networks drop the request silently.
const endpointTimeout = time.Second

// EndpointReady checks that the cluster's endpoint leads to a ready API server of this cluster. It opens a new connection, as a
// new client would, and uses no proxy.
func (c *Clients) EndpointReady(ctx context.Context, endpoint string) error {
	ctx, cancel := context.WithTimeout(ctx, endpointTimeout)
	defer cancel()
	client := c.httpClient(pki.CA, pki.SkegProbe)
	defer client.CloseIdleConnections()
	return get(ctx, client, strings.TrimSuffix(endpoint, "/")+"/readyz", func(response *http.Response) error {
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxProbeReply))
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("not ready: %s", failedChecks(response.Status, string(body)))
		}
		return nil
	})
}
