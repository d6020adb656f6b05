// Package webhooks finds the webhooks that fail every request, because their Service has no backend.
//
// It only reads objects. It calls no webhook, so it cannot judge one that is named by a URL or by an ExternalName Service.
package webhooks

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/skeg-project/skeg/internal/k8s/client"
)

// Fault is what a webhook's Service lacks.
type Fault int

// The faults. The zero value means none.
const (
	NoService Fault = iota + 1
	NoEndpoints
	// NotReady often ends by itself, since the Service has pods.
	NotReady
)

// Backend is the Service of a webhook.
type Backend struct {
	Namespace, Name string
	Fault           Fault
}

func (b Backend) String() string {
	return fmt.Sprintf("Service %q %s", b.Namespace+"/"+b.Name,
		map[Fault]string{NoService: "does not exist", NoEndpoints: "has no endpoints", NotReady: "has no ready endpoint"}[b.Fault])
}

// Admission is an admission webhook that fails closed.
type Admission struct {
	// Kind and Configuration name the object that declares the webhook.
	Kind, Configuration string
	Name                string
	Backend             Backend
	// Conditional is set if the webhook has match conditions, which Matches does not evaluate.
	Conditional bool

	rules               []admissionv1.RuleWithOperations
	namespaces, objects *metav1.LabelSelector
}

// DeadAdmission returns the admission webhooks that fail closed and have no backend.
func DeadAdmission(ctx context.Context, api *client.API) (dead []Admission, _ error) {
	mutating, err := api.MutatingWebhooks.List(ctx, client.Query[*admissionv1.MutatingWebhookConfiguration]{})
	if err != nil {
		return nil, err
	}
	validating, err := api.ValidatingWebhooks.List(ctx, client.Query[*admissionv1.ValidatingWebhookConfiguration]{})
	if err != nil {
		return nil, err
	}
	var closed []Admission
	add := func(kind, configuration string, w admissionv1.ValidatingWebhook) {
		if service := w.ClientConfig.Service; service != nil && (w.FailurePolicy == nil || *w.FailurePolicy == admissionv1.Fail) {
			closed = append(closed, Admission{
				Kind: kind, Configuration: configuration, Name: w.Name, Backend: Backend{Namespace: service.Namespace, Name: service.Name},
				Conditional: len(w.MatchConditions) > 0, rules: w.Rules, namespaces: w.NamespaceSelector, objects: w.ObjectSelector,
			})
		}
	}
	for _, configuration := range mutating {
		for _, w := range configuration.Webhooks {
			add("MutatingWebhookConfiguration", configuration.Name, admissionv1.ValidatingWebhook{
				Name: w.Name, ClientConfig: w.ClientConfig, FailurePolicy: w.FailurePolicy, MatchConditions: w.MatchConditions,
				Rules: w.Rules, NamespaceSelector: w.NamespaceSelector, ObjectSelector: w.ObjectSelector,
			})
		}
	}
	for _, configuration := range validating {
		for _, w := range configuration.Webhooks {
			add("ValidatingWebhookConfiguration", configuration.Name, w)
		}
	}
	known := faults{}
	for _, webhook := range closed {
		if webhook.Backend.Fault, err = known.of(ctx, api, webhook.Backend); err != nil {
			return nil, err
		} else if webhook.Backend.Fault != 0 {
			dead = append(dead, webhook)
		}
	}
	return dead, nil
}

// faults looks each Service up once, since many webhooks may share one.
type faults map[Backend]Fault

func (f faults) of(ctx context.Context, api *client.API, backend Backend) (fault Fault, err error) {
	fault, known := f[backend]
	if !known {
		fault, err = faultOf(ctx, api, backend)
		f[backend] = fault
	}
	return fault, err
}

func faultOf(ctx context.Context, api *client.API, backend Backend) (Fault, error) {
	// A webhook may name its Service with any text. A selector can carry that, and a path cannot.
	named := fields.Set{"metadata.namespace": backend.Namespace, metav1.ObjectNameField: backend.Name}
	services, err := api.Services.List(ctx, client.Query[*corev1.Service]{Fields: named.AsSelector().String()})
	switch {
	case err != nil:
		return 0, err
	case len(services) == 0:
		return NoService, nil
	case services[0].Spec.Type == corev1.ServiceTypeExternalName:
		return 0, nil
	}
	found, err := api.EndpointSlices.In(backend.Namespace).List(ctx,
		client.Query[*discoveryv1.EndpointSlice]{Labels: discoveryv1.LabelServiceName + "=" + backend.Name})
	fault := NoEndpoints
	for _, slice := range found {
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; ready == nil || *ready {
				return 0, nil
			}
			fault = NotReady
		}
	}
	return fault, err
}
