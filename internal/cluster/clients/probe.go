package clients

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	probeTimeout   = 3 * time.Second
	metricsTimeout = 30 * time.Second
	// handshakeTimeout ends a dial that its request has abandoned.
	handshakeTimeout = 10 * time.Second
	maxProbeReply    = 16 << 10
)

// httpClient returns an HTTP/1.1 client. Unlike HTTP/2, HTTP/1.1 closes a connection when a request on it times out.
func (c *Clients) httpClient(ca, leaf pki.Name) *http.Client {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: handshakeTimeout}, Config: c.clientTLS(ca, leaf)}
		return dialer.DialContext(ctx, network, address)
	}
	return &http.Client{Transport: &http.Transport{DialTLSContext: dial, IdleConnTimeout: time.Minute}}
}

// OwnReady probes the readiness of one of this node's pods. The error says why the pod is not ready, and its text stays the same
// for as long as the cause does.
func (c *Clients) OwnReady(ctx context.Context, pod *corev1.Pod) error {
	url, ok := staticpod.OwnReadyURL(pod, c.node)
	if !ok {
		return nil
	}
	name := config.ComponentName(pod.Name)
	err := c.probe(ctx, name, url)
	// A readiness check can block on a dependency. A request for an unknown path cannot, so no answer to that means a hang.
	if _, silent := errors.AsType[NoAnswerError](err); silent {
		if _, hung := errors.AsType[NoAnswerError](c.probe(ctx, name, url[:strings.LastIndex(url, "/")]+"/alive")); hung {
			return HangError{err}
		}
	}
	return err
}

// NoAnswerError is the error of a request to this URL that got no answer in time.
type NoAnswerError string

func (s NoAnswerError) Error() string { return "no answer from " + string(s) + " in time" }

// HangError is the error of a component that answers no request at all.
type HangError struct{ error }

// Leads asks the controller manager or the scheduler at an address whether it holds its Lease. No answer counts as no.
func (c *Clients) Leads(ctx context.Context, name config.ComponentName, address netip.Addr) (leads bool) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	err := get(ctx, c.kubeHTTP, staticpod.MetricsURL(name, address), func(response *http.Response) error {
		metrics, err := io.ReadAll(response.Body)
		leads = bytes.Contains(metrics, fmt.Appendf(nil, "\nleader_election_master_status{name=%q} 1\n", name))
		return err
	})
	return leads && err == nil
}

// Ready probes the readiness of a control-plane component on any node. For a component that listens only on loopback, it uses
// that node's report instead.
func (c *Clients) Ready(ctx context.Context, name config.ComponentName, address netip.Addr, report records.ComponentReport) error {
	url, ok := staticpod.ReadyURLAt(name, report.Shape.Version, address)
	switch {
	case report.Loopback && !report.Healthy:
		return errors.New(report.Reason)
	case report.Loopback, !ok:
		return nil
	}
	return c.probe(ctx, name, url)
}

func (c *Clients) probe(ctx context.Context, name config.ComponentName, url string) error {
	client := c.kubeHTTP
	if name == config.ComponentEtcd {
		client = c.etcdHTTP
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	return get(ctx, client, url, func(response *http.Response) error {
		body, _ := io.ReadAll(io.LimitReader(response.Body, maxProbeReply))
		if response.StatusCode == http.StatusOK {
			return nil
		}
		return fmt.Errorf("not ready: %s", failedChecks(response.Status, string(body)))
	})
}

func get(ctx context.Context, client *http.Client, url string, read func(*http.Response) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		// The idle connection may have outlived the certificate of its handshake, so try once more on a new connection.
		response.Body.Close()
		client.CloseIdleConnections()
		response, err = client.Do(request)
	}
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("not listening on %s", request.URL.Host)
	case errors.Is(err, context.DeadlineExceeded):
		return NoAnswerError(url)
	case errors.Is(err, syscall.ECONNRESET), errors.Is(err, io.EOF):
		return fmt.Errorf("%s closed the connection", request.URL.Host)
	case err != nil:
		return err
	}
	defer response.Body.Close()
	return read(response)
}

// failedChecks picks the names from lines such as "[-]etcd failed: reason withheld".
func failedChecks(status, body string) string {
	var names []string
	for line := range strings.Lines(body) {
		if check, ok := strings.CutPrefix(line, "[-]"); ok {
			name, _, _ := strings.Cut(check, " ")
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return status
	}
	return "failing checks: " + strings.Join(names, ", ")
}
