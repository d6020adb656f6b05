package rotation

import (
	"context"
	"slices"

	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

// A caBundle is its own root of trust, so retirement does not break it.
const trustsOldCA = "its caBundle has the old CA, so whoever has that key can pose as it; give it another certificate and bundle"

// extension has the fields that matter here of the objects which make an API server call out.
type extension struct {
	Metadata struct{ Name string }
	Webhooks []webhook
	Spec     struct {
		Service    *struct{}
		CABundle   []byte
		Conversion struct{ Webhook webhook }
	}
}

type webhook struct {
	ClientConfig struct{ CABundle []byte }
}

func (e extension) trusts(old oldCAs) bool {
	trusts := func(w webhook) bool { return old.in(w.ClientConfig.CABundle) }
	return old.in(e.Spec.CABundle) || trusts(e.Spec.Conversion.Webhook) || slices.ContainsFunc(e.Webhooks, trusts)
}

func (s *survey) apiServices(ctx context.Context) error {
	if !s.rotation.Replaces(pki.ScopeCA) {
		return nil
	}
	services, err := client.ListAt[extension](ctx, s.kubernetes, "/apis/apiregistration.k8s.io/v1/apiservices")
	for _, service := range services {
		reason := "its server must read " + authenticationMap + " again, or it goes on trusting the old CAs; restart it after retirement"
		if service.trusts(oldCAsOf(s.rotation)) {
			reason = trustsOldCA
		}
		if service.Spec.Service != nil {
			s.add(resources.KeyDependent{Kind: "APIService", Name: service.Metadata.Name, Reason: reason})
		}
	}
	return err
}

func (s *survey) webhooks(ctx context.Context) error {
	if !s.rotation.Replaces(pki.ScopeCA) {
		return nil
	}
	old := oldCAsOf(s.rotation)
	for _, resource := range []struct{ kind, path string }{
		{"MutatingWebhookConfiguration", "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"},
		{"ValidatingWebhookConfiguration", "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"},
		{"CustomResourceDefinition", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"},
	} {
		objects, err := client.ListAt[extension](ctx, s.kubernetes, resource.path)
		if err != nil {
			return err
		}
		for _, object := range objects {
			if object.trusts(old) {
				s.add(resources.KeyDependent{Kind: resource.kind, Name: object.Metadata.Name, Reason: trustsOldCA})
			}
		}
	}
	return nil
}
