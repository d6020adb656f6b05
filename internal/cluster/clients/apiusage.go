package clients

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/pkg/config"
)

// APIServer reads the metrics and the discovery documents of the API server at an address.
func (c *Clients) APIServer(address netip.Addr) apiusage.Server {
	base := strings.TrimSuffix(staticpod.MetricsURL(config.ComponentAPIServer, address), "/metrics")
	return func(ctx context.Context, path string, read func(io.Reader) error) error {
		ctx, cancel := context.WithTimeout(ctx, metricsTimeout)
		defer cancel()
		return get(ctx, c.kubeHTTP, base+path, func(response *http.Response) error {
			if response.StatusCode != http.StatusOK {
				return errors.New(response.Status)
			}
			return read(response.Body)
		})
	}
}

// APIUsage asks the control-plane daemon at an address what it remembers of requests for deprecated APIs.
func (c *Clients) APIUsage(ctx context.Context, address netip.Addr) (apiusage.Record, error) {
	conn, err := c.Peer(records.Member{Address: address})
	if err != nil {
		return apiusage.Record{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	reply, err := peerpb.NewPeerServiceClient(conn).APIUsage(ctx, &peerpb.APIUsageRequest{})
	switch status.Code(err) {
	case codes.OK:
		return statedir.Decode[apiusage.Record](reply.GetRecord())
	case codes.Unimplemented:
		return apiusage.Record{}, errors.New("it is too old to keep a record")
	default:
		return apiusage.Record{}, errors.New(status.Convert(err).Message())
	}
}
