// Package client is a typed client for the few kinds of Kubernetes object that skegd itself works with.
//
// It replaces client-go's generated clients, each of which would link and register every API group. It touches only the
// API server that it is given.
package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/skeg-project/skeg/internal/pkg/kubehttp"
)

// The burst lets every pod of a full node be evicted at once.
const (
	requestsPerSecond = 100
	requestBurst      = 250
)

// API is a connection to a cluster.
type API struct {
	Nodes           Resource[*corev1.Node]
	Namespaces      Resource[*corev1.Namespace]
	ServiceAccounts Resource[*corev1.ServiceAccount]
	TokenReviews    Resource[*authenticationv1.TokenReview]
	Deployments     Resource[*appsv1.Deployment]
	ReplicaSets     Resource[*appsv1.ReplicaSet]
	Pods            Resource[*corev1.Pod]
	Secrets         Resource[*corev1.Secret]
	ConfigMaps      Resource[*corev1.ConfigMap]
	Events          Resource[*corev1.Event]
	Leases          Resource[*coordinationv1.Lease]
	Budgets         Resource[*policyv1.PodDisruptionBudget]
	EndpointSlices  Resource[*discoveryv1.EndpointSlice]
	SigningRequests Resource[*certificatesv1.CertificateSigningRequest]

	Services           Resource[*corev1.Service]
	DaemonSets         Resource[*appsv1.DaemonSet]
	MutatingWebhooks   Resource[*admissionv1.MutatingWebhookConfiguration]
	ValidatingWebhooks Resource[*admissionv1.ValidatingWebhookConfiguration]
}

// New returns a client without sending any request. It overrides the rate limit and the timeout in config. manager is the
// field manager that the API server records for the client's writes.
func New(config *rest.Config, manager string) (*API, error) {
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(corev1.AddToScheme, coordinationv1.AddToScheme, policyv1.AddToScheme, discoveryv1.AddToScheme, certificatesv1.AddToScheme,
		appsv1.AddToScheme, authenticationv1.AddToScheme, admissionv1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.UserAgent = manager
	config.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(requestsPerSecond, requestBurst)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+","+runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.WarningHandlerWithContext = rest.NoWarnings{}
	httpClient, err := kubehttp.NewClient(config)
	if err != nil {
		return nil, err
	}

	group := func(path string, version schema.GroupVersion) *rest.RESTClient {
		config.APIPath, config.GroupVersion = path, &version
		client, failure := rest.RESTClientForConfigAndClient(config, httpClient)
		err = errors.Join(err, failure)
		return client
	}
	core, apps := group("/api", corev1.SchemeGroupVersion), group("/apis", appsv1.SchemeGroupVersion)
	var api API
	api.Nodes.bind(core, "nodes")
	api.Namespaces.bind(core, "namespaces")
	api.ServiceAccounts.bind(core, "serviceaccounts")
	api.TokenReviews.bind(group("/apis", authenticationv1.SchemeGroupVersion), "tokenreviews")
	api.Deployments.bind(apps, "deployments")
	api.ReplicaSets.bind(apps, "replicasets")
	api.Pods.bind(core, "pods")
	api.Secrets.bind(core, "secrets")
	api.ConfigMaps.bind(core, "configmaps")
	api.Events.bind(core, "events")
	api.Leases.bind(group("/apis", coordinationv1.SchemeGroupVersion), "leases")
	api.Budgets.bind(group("/apis", policyv1.SchemeGroupVersion), "poddisruptionbudgets")
	api.EndpointSlices.bind(group("/apis", discoveryv1.SchemeGroupVersion), "endpointslices")
	api.SigningRequests.bind(group("/apis", certificatesv1.SchemeGroupVersion), "certificatesigningrequests")
	api.Services.bind(core, "services")
	api.DaemonSets.bind(apps, "daemonsets")
	admission := group("/apis", admissionv1.SchemeGroupVersion)
	api.MutatingWebhooks.bind(admission, "mutatingwebhookconfigurations")
	api.ValidatingWebhooks.bind(admission, "validatingwebhookconfigurations")
	if err != nil {
		return nil, fmt.Errorf("reading the API server's address: %w", err)
	}
	return &api, nil
}

// Token asks for a token of a service account.
func (a *API) Token(ctx context.Context, namespace, account string) (string, error) {
	var token authenticationv1.TokenRequest
	request := a.ServiceAccounts.In(namespace).request(http.MethodPost).Name(account).SubResource("token").
		SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(`{"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest"}`))
	err := send(ctx, request).Into(&token)
	return token.Status.Token, err
}

// JSONPage returns one page of a list whose Go type skegd does not link. position is the previous page's continue token.
func (a *API) JSONPage(ctx context.Context, path string, limit int, position string) ([]byte, error) {
	request := a.Nodes.client.Get().MaxRetries(0).AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON)
	return send(ctx, request.Param("limit", strconv.Itoa(limit)).Param("continue", position)).Raw()
}

// CanList checks that a resource can be listed, by listing at most one object. path is the resource's path, such as
// /apis/batch/v1/jobs.
func (a *API) CanList(ctx context.Context, path string) error {
	return send(ctx, a.Nodes.client.Get().MaxRetries(0).AbsPath(path).Param("limit", "1")).Error()
}
