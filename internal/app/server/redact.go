package server

import (
	"context"
	"slices"
	"strings"

	"github.com/cosi-project/runtime/pkg/resource"

	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/resources"
)

// withheld replaces text that may hold a secret. That includes any message from a component or an API server, because they
// quote the values that they reject.
const withheld = "(for admins only)"

// withhold hides all of a text whose origin is unknown.
func withhold(text string) string {
	if text == "" {
		return ""
	}
	return withheld
}

// withholdQuoted hides what follows the first colon in one of skeg's own messages. Those quote other sources only after a
// colon.
func withholdQuoted(text string) string {
	if own, _, quotes := strings.Cut(text, ": "); quotes {
		return own + ": " + withheld
	}
	return text
}

// redactor is true for a caller who may not see secrets. If it is false, its methods change nothing.
type redactor bool

func redactorOf(ctx context.Context) redactor { return callerOf(ctx).role != roleAdmin }

// asReader returns a context in which the caller has the reader role, so that results are redacted.
func asReader(ctx context.Context) context.Context {
	reader := callerOf(ctx)
	reader.role = roleReader
	return context.WithValue(ctx, callKey{}, &call{caller: reader})
}

// text applies mask to text if the caller may not see secrets.
func (redact redactor) text(mask func(string) string, text string) string {
	if redact {
		return mask(text)
	}
	return text
}

func (redact redactor) document(text string) []byte {
	if redact {
		return configdoc.Mask([]byte(text))
	}
	return []byte(text)
}

func (redact redactor) resource(r resource.Resource) resource.Resource {
	if mask := policy[r.Metadata().Type()].mask; bool(redact) && mask != nil {
		return mask(r)
	}
	return r
}

// clusterState masks the rollouts and the add-ons' statuses.
func (redact redactor) clusterState(state *records.ClusterState) *records.ClusterState {
	if !redact {
		return state
	}
	masked := *state
	masked.Rollouts, masked.Statuses = mapValues(state.Rollouts, maskRollout), mapValues(state.Statuses, maskStatus)
	return &masked
}

func mapValues[K comparable, V any](from map[K]V, convert func(V) V) map[K]V {
	to := make(map[K]V, len(from))
	for key, value := range from {
		to[key] = convert(value)
	}
	return to
}

// masking turns a function that masks a spec into one that masks a resource. Specs are shared, so mask must copy whatever it
// changes.
func masking[S resources.Spec](mask func(S) S) func(resource.Resource) resource.Resource {
	return func(r resource.Resource) resource.Resource {
		masked := r.DeepCopy().(*resources.Resource[S])
		masked.Set(mask(masked.Value()))
		return masked
	}
}

func maskClusterConfig(spec resources.ClusterConfigSpec) resources.ClusterConfigSpec {
	spec.Config = configdoc.MaskCluster(spec.Config)
	return spec
}

func maskNodeConfig(spec resources.NodeConfigSpec) resources.NodeConfigSpec {
	spec.Config = configdoc.MaskNode(spec.Config)
	return spec
}

// maskPod keeps the names of flags, variables and files, and hides all their values. A pod does not show which values are
// skeg's own defaults.
func maskPod(spec resources.StaticPodSpec) resources.StaticPodSpec {
	spec.Pod, spec.Files = *spec.Pod.DeepCopy(), mapValues(spec.Files, withhold)
	for _, container := range spec.Pod.Spec.Containers {
		for i, arg := range container.Args {
			container.Args[i] = withheld
			if name, _, valued := strings.Cut(arg, "="); valued && strings.HasPrefix(name, "--") {
				container.Args[i] = name + "=" + withheld
			}
		}
		for i, variable := range container.Env {
			container.Env[i].Value = withhold(variable.Value)
		}
	}
	return spec
}

func maskService(spec resources.ServiceSpec) resources.ServiceSpec {
	spec.Reason = withhold(spec.Reason)
	return spec
}

func maskRollout(spec resources.RolloutSpec) resources.RolloutSpec {
	switch {
	case spec.ReasonCode == "": // an earlier release wrote it
		spec.Reason = withholdQuoted(spec.Reason)
	case spec.ReasonCode == resources.ReasonFailed && spec.Failure != nil && spec.Failure.Check != "": // a check quotes no value
	case spec.ReasonCode == resources.ReasonRewriteStalled, spec.ReasonCode == resources.ReasonObjectsLeft, spec.ReasonCode == resources.ReasonKeyWorkFailed,
		spec.ReasonCode == resources.ReasonProxyPending, spec.ReasonCode == resources.ReasonFailed && spec.ReasonNode == "":
		spec.Reason = string(spec.ReasonCode) + " " + withheld // these quote Kubernetes or etcd
	}
	if spec.Rotation != nil { // its dependents name Kubernetes' objects, and who holds credentials
		spec.Rotation = new(*spec.Rotation)
		spec.Rotation.Dependents = nil
	}
	if failure := spec.Failure; failure != nil && failure.Check == "" {
		spec.Failure = &resources.Failure{Node: failure.Node, Component: failure.Component, Reason: withheld}
	}
	return spec
}

func maskStatus(spec resources.ManifestStatusSpec) resources.ManifestStatusSpec {
	spec.Error, spec.Objects = withhold(spec.Error), slices.Clone(spec.Objects)
	for i, object := range spec.Objects {
		spec.Objects[i].Reason = withhold(object.Reason)
	}
	return spec
}
