package rehearsal

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/pkg/chunks"
	"github.com/skeg-project/skeg/internal/pkg/logtail"
	"github.com/skeg-project/skeg/internal/pkg/seal"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// startTimeout bounds each wait for a copy that has not been changed yet.
	startTimeout = 5 * time.Minute
	pollInterval = 100 * time.Millisecond
	shownLines   = 12
	keptLogSize  = 2 << 10
)

// sealedCopy is a running copy.
type sealedCopy struct {
	sealed.Record
	daemon *seal.Process
	api    *client.Client
	pki    string
	// kube is set by awaitAPIServer.
	kube *discovery.DiscoveryClient
}

// boot runs the copy until use returns. If the copy's daemon exits first, use's context ends.
func (w *workspace) boot(ctx context.Context, record sealed.Record, use func(context.Context, *sealedCopy) error) error {
	skegconfig, err := client.LoadConfig(w.stateDir().Skegconfig())
	if err != nil {
		return err
	}
	current, err := skegconfig.Current()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	log := logtail.NewRing(keptLogSize)
	daemon, err := w.start(ctx, log, "run")
	if err != nil {
		return err
	}
	go func() {
		err := daemon.Wait()
		stop(fmt.Errorf("the copy's skegd has ended (%w):\n%s", err, log))
	}()
	defer func() {
		stop(nil)
		_ = daemon.Wait() // it has been killed
	}()
	api, err := client.NewWithDialer(current, daemon.Dial)
	if err != nil {
		return err
	}
	defer api.Close()
	if err = use(ctx, &sealedCopy{Record: record, daemon: daemon, api: api, pki: w.stateDir().PKI()}); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// awaitAPIServer waits until the API server serves requests. It need not be ready, which it never is if it cannot read a Secret.
func (c *sealedCopy) awaitAPIServer(ctx context.Context) (failures []Failure, err error) {
	// The daemon writes the certificates before it listens.
	if _, err := c.api.Cluster().Version(ctx, &skegv1.VersionRequest{}, grpc.WaitForReady(true)); err != nil {
		return nil, err
	}
	if c.kube, err = discovery.NewDiscoveryClientForConfig(&rest.Config{
		Host: staticpod.APIServerPort.URL(c.Address), QPS: -1, WarningHandler: rest.NoWarnings{}, Timeout: 2 * time.Minute,
		Dial:            func(ctx context.Context, _, address string) (net.Conn, error) { return c.daemon.Dial(ctx, address) },
		Proxy:           func(*http.Request) (*url.URL, error) { return nil, nil },
		TLSClientConfig: c.credential(pki.CA, pki.SkegKubernetesClient),
	}); err != nil {
		return nil, err
	}
	return c.await(ctx, func([]*skegv1.Problem) bool {
		return c.kube.RESTClient().Get().AbsPath("/readyz").Param("exclude", "informer-sync").MaxRetries(0).Do(ctx).Error() == nil
	})
}

func (c *sealedCopy) awaitHealth(ctx context.Context) ([]Failure, error) {
	return c.await(ctx, func(problems []*skegv1.Problem) bool { return len(problems) == 0 })
}

// await returns the copy's problems if a component keeps crashing, or if reached is still false after startTimeout. It ignores
// add-ons, which may need a kubelet or a webhook.
func (c *sealedCopy) await(ctx context.Context, reached func([]*skegv1.Problem) bool) (failures []Failure, err error) {
	deadline := time.Now().Add(startTimeout)
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		late := time.Now().After(deadline)
		health, err := c.api.Cluster().Health(ctx, &skegv1.HealthRequest{})
		if err != nil {
			return false, err
		}
		var problems []*skegv1.Problem
		for _, problem := range health.GetProblems() {
			if !strings.HasPrefix(problem.GetSubject(), "add-on ") {
				problems = append(problems, problem)
			}
		}
		if reached(problems) {
			return true, nil
		}
		for _, problem := range problems {
			if subject := problem.GetSubject(); problem.GetCrashing() || late {
				failures = append(failures, Failure{StageStart, subject, problem.GetMessage(), c.lastLines(ctx, subject)})
			}
		}
		if late && len(failures) == 0 {
			failures = []Failure{{Stage: StageStart, Subject: string(config.ComponentAPIServer), Reason: "it does not answer"}}
		}
		return len(failures) > 0, nil
	})
	return failures, err
}

// lastLines returns nothing for a subject that has no log.
func (c *sealedCopy) lastLines(ctx context.Context, subject string) []string {
	stream, err := c.api.Cluster().Logs(ctx, &skegv1.LogsRequest{Component: subject, Tail: shownLines})
	if err != nil {
		return nil
	}
	log, _ := io.ReadAll(&chunks.Reader{From: stream})
	return strings.FieldsFunc(string(log), func(r rune) bool { return r == '\n' })
}

func (c *sealedCopy) credential(ca, leaf pki.Name) rest.TLSClientConfig {
	return rest.TLSClientConfig{CAFile: ca.Cert(c.pki), CertFile: leaf.Cert(c.pki), KeyFile: leaf.Key(c.pki)}
}

// dialEtcd returns a client that the caller closes.
func (c *sealedCopy) dialEtcd() (*clientv3.Client, error) {
	tls, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: c.credential(pki.EtcdCA, pki.EtcdHealthcheckClient)})
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientv3.Config{
		Endpoints: []string{staticpod.EtcdClientPort.URL(c.Address)}, TLS: tls, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithContextDialer(c.daemon.Dial)},
	})
}
