package rehearsal

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/skeg-project/skeg/internal/model/sealed"
)

const (
	pageSize = 500

	asJSON = "application/json"
	// asMetadata spares the transfer of whole objects. The API server still has to decrypt and decode each.
	asMetadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

// list reads a collection page by page. With an error, it returns the pages that it has.
func list[T any](ctx context.Context, c *sealedCopy, path, accept string) (items []T, _ error) {
	for next := ""; ; {
		body, err := c.kube.RESTClient().Get().AbsPath(path).SetHeader("Accept", accept).
			Param("limit", strconv.Itoa(pageSize)).Param("continue", next).DoRaw(ctx)
		var page struct {
			Metadata metav1.ListMeta
			Items    []T
		}
		if err == nil {
			err = json.Unmarshal(body, &page)
		}
		if err != nil {
			return items, fmt.Errorf("list %s in the copy: %w", path, err)
		}
		if items, next = append(items, page.Items...), page.Metadata.Continue; next == "" {
			return items, nil
		}
	}
}

// The fields of Kubernetes' extension points that a rehearsal needs.
type (
	definition struct {
		Metadata struct{ Name string }
		Spec     struct {
			Group, Scope string
			Names        struct{ Plural, Kind string }
			Conversion   struct{ Strategy string }
			Versions     []struct {
				Name            string
				Served, Storage bool
			}
		}
	}
	apiService struct {
		Metadata struct{ Name string }
		Spec     struct {
			Group, Version string
			// Service is nil for an API that the API server serves itself.
			Service *struct{}
		}
	}
	webhookConfiguration struct {
		Metadata struct{ Name string }
		Webhooks []struct{ Name, FailurePolicy string }
	}
)

func (d definition) converts() bool { return d.Spec.Conversion.Strategy == "Webhook" }

// extensions are the APIs that have been added to a cluster.
type extensions struct {
	definitions []definition
	aggregated  []apiService
}

func (c *sealedCopy) readExtensions(ctx context.Context) (e extensions, err error) {
	if e.definitions, err = list[definition](ctx, c, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", asJSON); err != nil {
		return e, err
	}
	services, err := list[apiService](ctx, c, "/apis/apiregistration.k8s.io/v1/apiservices", asJSON)
	e.aggregated = slices.DeleteFunc(services, func(s apiService) bool { return s.Spec.Service == nil })
	return e, err
}

// needService reports whether writing an object of a kind may need a service, which a copy cannot reach.
func (e extensions) needService(kind schema.GroupVersionKind) bool {
	return slices.ContainsFunc(e.aggregated, func(s apiService) bool { return s.Spec.Group == kind.Group && s.Spec.Version == kind.Version }) ||
		slices.ContainsFunc(e.definitions, func(d definition) bool {
			return d.converts() && d.Spec.Group == kind.Group && d.Spec.Names.Kind == kind.Kind
		})
}

// omitServices names each webhook and aggregated API.
func (c *sealedCopy) omitServices(ctx context.Context, e extensions, omissions *sealed.Omissions) error {
	for _, kind := range []string{"mutating", "validating"} {
		configurations, err := list[webhookConfiguration](ctx, c, "/apis/admissionregistration.k8s.io/v1/"+kind+"webhookconfigurations", asJSON)
		if err != nil {
			return err
		}
		for _, configuration := range configurations {
			for _, webhook := range configuration.Webhooks {
				omissions.Add(sealed.CodeAdmissionWebhook, "webhook "+webhook.Name,
					fmt.Sprintf("the copy does not call it (%s configuration %s, failure policy %s)", kind, configuration.Metadata.Name, webhook.FailurePolicy))
			}
		}
	}
	for _, d := range e.definitions {
		if d.converts() {
			omissions.Add(sealed.CodeConversionWebhook, "conversion of "+d.Metadata.Name, "its objects are read in the version in which they are stored, and are not rewritten")
		}
	}
	for _, s := range e.aggregated {
		omissions.Add(sealed.CodeAggregatedAPI, "aggregated API "+s.Metadata.Name, "another server keeps its objects")
	}
	return nil
}
