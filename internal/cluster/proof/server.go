package proof

import (
	"context"
	"errors"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/node/probation"
)

const (
	fieldManager = "skeg-proof"
	namespace    = metav1.NamespaceSystem

	checkPod        probation.Check = "pod"
	checkDeployment probation.Check = "deployment"
)

// server is a connection to one API server, or to any of them through the balancer.
type server struct {
	*client.API
	// asManager impersonates the controller manager. skeg's own client bypasses the authorisers, so it cannot test them.
	asManager *client.API
}

func newServer(config *rest.Config, host string) (*server, error) {
	config.Host = host
	admin, adminErr := client.New(config, fieldManager)
	config.Impersonate.UserName = "system:kube-controller-manager"
	manager, managerErr := client.New(config, fieldManager)
	return &server{admin, manager}, errors.Join(adminErr, managerErr)
}

// on turns a function that needs a server into the function of a check.
func on(connect func() (*server, error), do func(context.Context, *server) error) func(context.Context) error {
	return func(ctx context.Context) error {
		s, err := connect()
		if err != nil {
			return err
		}
		return do(ctx, s)
	}
}

// serverChecks returns the checks of an API server. If uid is empty, the checks set it to the UID of kube-system. Otherwise they
// require kube-system to have that UID.
func (p *Prover) serverChecks(connect func() (*server, error), uid *types.UID) []check {
	return append([]check{
		{"data", "show the cluster's data", on(connect, func(ctx context.Context, s *server) error { return s.showsData(ctx, uid) })},
		{"write", "take a write from the controller manager", on(connect, p.takesWrite)},
		{"apis", "serve the APIs that Kubernetes' own components need", on(connect, servesStableAPIs)},
		{"secrets", "read Secrets", on(connect, func(ctx context.Context, s *server) error { return s.CanList(ctx, "/api/v1/secrets") })},
		{"token", "issue and accept a service account's token", on(connect, acceptsToken)},
	}, p.admissionChecks(connect)...)
}

func (p *Prover) admissionChecks(connect func() (*server, error)) []check {
	return []check{
		{checkPod, "admit a Pod", on(connect, func(ctx context.Context, s *server) error {
			_, err := s.Pods.In(namespace).DryRun().Create(ctx, p.canaryPod("dry-run"))
			return err
		})},
		{checkDeployment, "admit a Deployment", on(connect, func(ctx context.Context, s *server) error {
			_, err := s.Deployments.In(namespace).DryRun().Create(ctx, p.canaryDeployment("dry-run"))
			return err
		})},
	}
}

func (s *server) showsData(ctx context.Context, uid *types.UID) error {
	system, err := s.Namespaces.Get(ctx, namespace)
	switch {
	case err != nil:
		return err
	case *uid != "" && *uid != system.UID:
		return refusal("its namespace " + namespace + " is a new one, so it reads another part of etcd")
	}
	*uid = system.UID
	return nil
}

func (p *Prover) takesWrite(ctx context.Context, s *server) error {
	name, leases := "skeg-proof-"+p.id, s.Leases.In(namespace)
	_, written := s.asManager.Leases.In(namespace).Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}})
	if written != nil && !apierrors.IsAlreadyExists(written) {
		return written
	}
	lease, err := leases.Get(ctx, name)
	if err == nil {
		err = leases.Delete(ctx, lease)
	}
	if err == nil && written != nil {
		return p.takesWrite(ctx, s) // the Lease was left by an interrupted attempt, so nothing has been written yet
	}
	return err
}

// stableAPIs has one resource of each API group that the scheduler, the kubelet or kube-proxy needs in order to start. They keep
// running when a group is turned off, so the harm would show only at their next restart.
var stableAPIs = []string{
	"/apis/apps/v1/replicasets", "/apis/discovery.k8s.io/v1/endpointslices", "/apis/node.k8s.io/v1/runtimeclasses",
	"/apis/policy/v1/poddisruptionbudgets", "/apis/storage.k8s.io/v1/storageclasses",
}

func servesStableAPIs(ctx context.Context, s *server) error {
	for _, path := range stableAPIs {
		if err := s.CanList(ctx, path); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return nil
}

func acceptsToken(ctx context.Context, s *server) error {
	token, err := s.Token(ctx, namespace, "default")
	if err != nil {
		return err
	}
	review, err := s.TokenReviews.Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}})
	if err == nil && !review.Status.Authenticated {
		return refusal(review.Status.Error)
	}
	return err
}
