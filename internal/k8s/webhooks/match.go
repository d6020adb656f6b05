package webhooks

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Request is a write at version v1 of its group.
type Request struct {
	Operation                    admissionv1.OperationType
	Group, Resource, Subresource string
	// Namespace is nil for an object that is in no namespace.
	Namespace *corev1.Namespace
	Labels    labels.Set
}

// Matches reports whether the webhook's rules and selectors choose a request.
func (a Admission) Matches(request Request) bool {
	return slices.ContainsFunc(a.rules, request.matches) && selects(a.objects, request.Labels) &&
		(request.Namespace == nil || selects(a.namespaces, request.Namespace.Labels))
}

// Intercepts reports whether any of the webhook's rules is for an operation.
func (a Admission) Intercepts(operation admissionv1.OperationType) bool {
	return slices.ContainsFunc(a.rules, func(rule admissionv1.RuleWithOperations) bool { return covers(rule.Operations, operation) })
}

func (r Request) matches(rule admissionv1.RuleWithOperations) bool {
	scope := admissionv1.NamespacedScope
	if r.Namespace == nil {
		scope = admissionv1.ClusterScope
	}
	return covers(rule.Operations, r.Operation) && covers(rule.APIGroups, r.Group) && covers(rule.APIVersions, "v1") &&
		(rule.Scope == nil || is(*rule.Scope, scope)) &&
		slices.ContainsFunc(rule.Resources, func(pattern string) bool {
			resource, subresource, _ := strings.Cut(pattern, "/")
			return is(resource, r.Resource) && is(subresource, r.Subresource)
		})
}

func is[T ~string](pattern, value T) bool { return pattern == "*" || pattern == value }

func covers[T ~string](patterns []T, value T) bool {
	return slices.ContainsFunc(patterns, func(pattern T) bool { return is(pattern, value) })
}

// selects needs no case for a nil selector, because the API server defaults a webhook's selectors to empty ones.
func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}
