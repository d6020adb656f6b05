// Package checks evaluates `rollout.checks` on a cluster's objects. It makes only GET requests.
//
// Every role may see its results. So they name objects, and quote neither an object's values nor the API server's messages.
package checks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/model/condition"
	"github.com/skeg-project/skeg/internal/pkg/kubehttp"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// concurrency is how many checks are evaluated at once. Each keeps one page of objects in memory.
const concurrency = 4

// limits bound one evaluation of one check.
type limits struct {
	objects int
	// cost is in CEL's units, for all objects together.
	cost uint64
	time time.Duration
}

// Evaluator evaluates checks.
type Evaluator struct {
	client *rest.RESTClient
	limits limits
}

// New returns an Evaluator without sending any request.
func New(config *rest.Config) (*Evaluator, error) {
	config = dynamic.ConfigFor(config)
	config.QPS, config.WarningHandlerWithContext = -1, rest.NoWarnings{}
	httpClient, err := kubehttp.NewClient(config)
	if err != nil {
		return nil, err
	}
	client, err := rest.UnversionedRESTClientForConfigAndClient(config, httpClient)
	return &Evaluator{client, limits{objects: 50_000, cost: 10 * condition.MaxCost, time: 30 * time.Second}}, err
}

// Unmet reads the checks' objects afresh, and returns the checks that do not hold, in the order given.
func (e *Evaluator) Unmet(ctx context.Context, checks []config.Check) []resources.UnmetCheck {
	results := make([]resources.UnmetCheck, len(checks))
	var evaluating errgroup.Group
	evaluating.SetLimit(concurrency)
	for i, check := range checks {
		evaluating.Go(func() error {
			results[i].Name = check.Name
			results[i].ReasonCode, results[i].Reason = e.evaluate(ctx, check)
			return nil
		})
	}
	_ = evaluating.Wait() // errors are results
	return slices.DeleteFunc(results, func(r resources.UnmetCheck) bool { return r.ReasonCode == "" })
}

// evaluate says why a check does not hold, or returns no code if it does.
func (e *Evaluator) evaluate(ctx context.Context, check config.Check) (resources.ReasonCode, string) {
	ctx, cancel := context.WithTimeout(ctx, e.limits.time)
	defer cancel()
	found, err := e.tally(ctx, check)
	switch {
	case ctx.Err() != nil:
		return resources.ReasonCheckUnknown, "its objects could not be read and judged in time"
	case errors.Is(err, errNotServed):
		return resources.ReasonCheckNotServed, fmt.Sprintf("the kind %s of %s is not served", check.Objects.Kind, check.Objects.APIVersion)
	case err != nil:
		return resources.ReasonCheckUnknown, err.Error()
	case found.flawed > 0:
		return resources.ReasonCheckFalse, found.describe(check)
	case found.objects == 0 && !check.AllowEmpty:
		return resources.ReasonCheckEmpty, "it matches nothing: there is no " + describeSelection(check.Objects)
	default:
		return "", ""
	}
}

func (e *Evaluator) tally(ctx context.Context, check config.Check) (found tally, err error) {
	var each *condition.Condition
	if check.Each != "" {
		if each, err = condition.Compile(check.Each); err != nil {
			return found, errors.New("this skegd cannot compile its expression")
		}
	}
	var spent uint64
	err = e.list(ctx, check.Objects, func(object *unstructured.Unstructured) error {
		if found.objects++; found.objects > e.limits.objects {
			return fmt.Errorf("it matches more than the limit of %d objects; give it a namespace or a selector", e.limits.objects)
		}
		if each == nil {
			found.addReadiness(object)
			return nil
		}
		holds, cost, err := each.Eval(ctx, object.Object)
		if err != nil {
			found.addFlaw(object, err.Error())
		} else if !holds {
			found.addFlaw(object, "")
		}
		if spent += cost; spent > e.limits.cost {
			return fmt.Errorf("it costs more than the limit of %d for all its objects; simplify it, or select fewer", e.limits.cost)
		}
		return ctx.Err()
	})
	return found, err
}
