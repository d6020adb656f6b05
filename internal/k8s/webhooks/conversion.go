package webhooks

import (
	"context"
	"encoding/json"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/skeg-project/skeg/internal/k8s/client"
)

// definitionsPerPage is small, because one definition's schemas can take a megabyte.
const definitionsPerPage = 20

// Conversion is the conversion webhook of a CustomResourceDefinition.
type Conversion struct {
	Definition string
	Backend    Backend
}

// definition has the fields of a CustomResourceDefinition that concern conversion.
type definition struct {
	Metadata struct{ Name string }
	Spec     struct {
		Versions   []struct{ Served, Storage bool }
		Conversion struct {
			Webhook struct {
				ClientConfig admissionv1.WebhookClientConfig
			}
		}
	}
	Status struct{ StoredVersions []string }
}

// converts reports whether objects may be stored or served at another version than the storage version.
func (d definition) converts() bool {
	for _, version := range d.Spec.Versions {
		if version.Served && !version.Storage {
			return true
		}
	}
	return len(d.Status.StoredVersions) > 1
}

// DeadConversion returns the conversion webhooks that are needed and have no backend.
func DeadConversion(ctx context.Context, api *client.API) (dead []Conversion, _ error) {
	known := faults{}
	for position := ""; ; {
		text, err := api.JSONPage(ctx, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definitionsPerPage, position)
		if err != nil {
			return nil, err
		}
		var page struct {
			Metadata metav1.ListMeta
			Items    []definition
		}
		if err := json.Unmarshal(text, &page); err != nil {
			return nil, err
		}
		for _, d := range page.Items {
			service := d.Spec.Conversion.Webhook.ClientConfig.Service
			if service == nil || !d.converts() {
				continue
			}
			backend := Backend{Namespace: service.Namespace, Name: service.Name}
			if backend.Fault, err = known.of(ctx, api, backend); err != nil {
				return nil, err
			} else if backend.Fault != 0 {
				dead = append(dead, Conversion{d.Metadata.Name, backend})
			}
		}
		if position = page.Metadata.Continue; position == "" {
			return dead, nil
		}
	}
}
