package checks

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/testing/kubetest"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const volumeCRD = `{"metadata": {"name": "volumes.example.com"}, "spec": {"group": "example.com", "scope": "Namespaced", "names": {"kind": "Volume", "plural": "volumes"},
	"versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`

func volumes(selector, each string) config.Check {
	return config.Check{Name: "storage", Objects: config.CheckedObjects{APIVersion: "example.com/v1", Kind: "Volume", Selector: selector}, Each: each}
}

func TestChecksOnARealAPIServer(t *testing.T) {
	server, err := kubetest.NewServer(t.Context())
	require.NoError(t, err)
	t.Cleanup(server.Close)
	e, err := New(server.REST)
	require.NoError(t, err)
	expect := func(t *testing.T, e *Evaluator, check config.Check, code resources.ReasonCode, reason string) {
		t.Helper()
		want := []resources.UnmetCheck{}
		if code != "" {
			want = append(want, resources.UnmetCheck{Name: check.Name, ReasonCode: code, Reason: reason})
		}
		assert.Equal(t, want, e.Unmet(t.Context(), []config.Check{check}), check.Each)
	}
	const healthy, notTrue = `object.status.robustness == "healthy"`, resources.ReasonCheckFalse

	expect(t, e, volumes("", healthy), resources.ReasonCheckNotServed, "the kind Volume of example.com/v1 is not served")
	kubetest.Create(t, server.REST, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", volumeCRD)
	require.Eventually(t, func() bool {
		return e.Unmet(t.Context(), []config.Check{volumes("", "")})[0].ReasonCode == resources.ReasonCheckEmpty
	}, 3*time.Minute, 20*time.Millisecond)
	create := func(name, tier, status string) {
		kubetest.Create(t, server.REST, "/apis/example.com/v1/namespaces/default/volumes", fmt.Sprintf(
			`{"apiVersion": "example.com/v1", "kind": "Volume", "metadata": {"name": %q, "labels": {"tier": %q}}, "status": %s}`, name, tier, status))
	}
	for i := range pageSize {
		create(fmt.Sprintf("a%03d", i), "good", `{"robustness": "healthy", "replicas": 3}`)
	}
	create("z", "bad", `{"robustness": "hunter2", "conditions": [{"type": "Ready", "status": "False", "message": "hunter2"}]}`)

	t.Run("an expression is judged for every object of every page", func(t *testing.T) {
		expect(t, e, volumes("", healthy), notTrue, "it is false for Volume default/z")
		expect(t, e, volumes("tier=good", healthy+" && object.status.replicas >= 2.5 && object.kind.lowerAscii() == 'volume'"), "", "")
		expect(t, e, volumes("", "object.status.?replicas.orValue(3) == 3"), "", "")
		expect(t, e, volumes("", "false"), notTrue, "it is false for Volume default/a000, default/a001, default/a002, default/a003, default/a004 and 196 more")
	})
	t.Run("without an expression, objects must be ready", func(t *testing.T) {
		expect(t, e, volumes("", ""), notTrue, "it waits for Volume default/z (InProgress) to be ready")
		expect(t, e, config.Check{Objects: config.CheckedObjects{APIVersion: "v1", Kind: "Namespace"}}, "", "")
	})
	t.Run("an error is not true, and quotes no value", func(t *testing.T) {
		expect(t, e, volumes("", "object.status.replicas == 3"), notTrue, "it is false for Volume default/z (has no field replicas)")
		for _, each := range []string{"object.metadata[object.status.robustness] == 1", "timestamp(object.status.robustness) > timestamp(0)"} {
			expect(t, e, volumes("tier=bad", each), notTrue, "it is false for Volume default/z (cannot be evaluated)")
		}
	})
	t.Run("a check that selects nothing says why", func(t *testing.T) {
		check := volumes("tier=good", healthy)
		check.Objects.Namespace = "other"
		expect(t, e, check, resources.ReasonCheckEmpty, `it matches nothing: there is no Volume in the namespace other with the labels "tier=good"`)
		check.AllowEmpty = true
		expect(t, e, check, "", "")
		check.Objects.Kind = "Volumes"
		expect(t, e, check, resources.ReasonCheckNotServed, "the kind Volumes of example.com/v1 is not served")
		check.Objects.APIVersion, check.Objects.Kind = "v1", "Node"
		expect(t, e, check, resources.ReasonCheckUnknown, "objects of the kind Node are in no namespace; remove `namespace`")
		check.Objects.Kind = "Binding"
		expect(t, e, check, resources.ReasonCheckUnknown, "its objects cannot be listed: the API server answers 405 Method Not Allowed")
	})
	t.Run("limits", func(t *testing.T) {
		costly := "true"
		for _, name := range "abcdef" {
			costly = fmt.Sprintf("[0,1,2,3,4,5,6,7,8,9].all(%c, %s && object.kind.upperAscii().lowerAscii().contains('volume'))", name, costly)
		}
		expect(t, e, volumes("tier=bad", costly), notTrue, "it is false for Volume default/z (costs more than the limit of 1000000)")
		expect(t, &Evaluator{e.client, limits{10, 1000, time.Minute}}, volumes("", ""), resources.ReasonCheckUnknown,
			"it matches more than the limit of 10 objects; give it a namespace or a selector")
		expect(t, &Evaluator{e.client, limits{1000, 100, time.Minute}}, volumes("", healthy), resources.ReasonCheckUnknown,
			"it costs more than the limit of 100 for all its objects; simplify it, or select fewer")
		expect(t, &Evaluator{e.client, limits{1000, 1000, 0}}, volumes("", ""), resources.ReasonCheckUnknown, "its objects could not be read and judged in time")
	})
	server.Kill()
	unmet := e.Unmet(t.Context(), []config.Check{volumes("tier=good", healthy)})
	require.Len(t, unmet, 1)
	assert.Equal(t, resources.ReasonCheckUnknown, unmet[0].ReasonCode, "no check holds without an API server")
}
