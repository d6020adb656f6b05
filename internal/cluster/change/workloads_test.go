package change_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/testing/kubetest"
	"github.com/skeg-project/skeg/pkg/config"
)

type verdict string

const (
	silent  verdict = "silent"
	warned  verdict = "warned"
	refused verdict = "refused"

	newKubelet = "kubelet: {config: {maxPods: 50}}\n"
)

// workloads is a cluster with the workers a and b, and a real API server.
type workloads struct {
	*cluster
	rest  *rest.Config
	state *records.ClusterState
}

func parse[T any](t *testing.T, text string) *T {
	var object T
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &object))
	return &object
}

func (w workloads) create(t *testing.T, path, text string) {
	object, err := yaml.YAMLToJSON([]byte(text))
	require.NoError(t, err)
	kubetest.Create(t, w.rest, path, string(object))
}

// judge returns what preflight says of a subject. It drafts as a planner, so that no binary is run.
func (w workloads) judge(t *testing.T, edit change.Edit, subject string) (verdict, string) {
	draft, err := w.Restricted(w.Loader, func(context.Context, *records.Revision) error { return nil }).Draft(t.Context(), w.state, change.Request{Edit: edit})
	said, result := strings.Join(draft.Warnings, "\n"), warned
	if err != nil {
		require.True(t, change.Invalid(err), "%v", err)
		said, result = err.Error(), refused
	}
	require.NotContains(t, said, "were not checked")
	if !strings.Contains(said, subject) {
		return silent, said
	}
	return result, said
}

func (w workloads) expect(t *testing.T, want verdict, edit change.Edit, subject string) string {
	t.Helper()
	got, said := w.judge(t, edit, subject)
	assert.Equal(t, want, got, "%+v: %s", edit, said)
	return said
}

// pod creates a pod on node a until the test ends.
func (w workloads) pod(t *testing.T, name, labels, controller, status string) *corev1.Pod {
	pods := w.Kubernetes.Pods.In("default")
	pod := parse[corev1.Pod](t, fmt.Sprintf("{metadata: {name: %s, labels: %s}, spec: {nodeName: a, containers: [{name: c, image: i}]}}", name, labels))
	if version, kind, owned := strings.Cut(controller, " "); owned {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: version, Kind: kind, Name: "owner", UID: "1", Controller: new(true)}}
	}
	pod, err := pods.Create(t.Context(), pod)
	require.NoError(t, err)
	pod.Status = *parse[corev1.PodStatus](t, status)
	pod, err = pods.Update(t.Context(), pod, "status")
	require.NoError(t, err)
	t.Cleanup(func() { // a pod that has ended is deleted at once
		pod.Status.Phase = corev1.PodSucceeded
		ended, err := pods.Update(context.Background(), pod, "status")
		require.NoError(t, err)
		require.NoError(t, pods.Delete(context.Background(), ended))
	})
	return pod
}

func keep[T client.Object](t *testing.T, resource client.Resource[T], object T) {
	t.Cleanup(func() { require.NoError(t, resource.Delete(context.Background(), object)) })
}

// budget creates a budget for the label app=web until the test ends. No controller manager runs, so the test gives the status.
func (w workloads) budget(t *testing.T, name, text string) {
	budgets, wanted := w.Kubernetes.Budgets.In("default"), parse[policyv1.PodDisruptionBudget](t, text)
	wanted.Name, wanted.Spec.Selector = name, &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}
	budget, err := budgets.Create(t.Context(), wanted)
	require.NoError(t, err)
	budget.Status = wanted.Status
	budget, err = budgets.Update(t.Context(), budget, "status")
	require.NoError(t, err)
	keep(t, budgets, budget)
}

func budgetOf(spec string, healthy, desired, expected int) string {
	return fmt.Sprintf("spec: {%s}\nstatus: {observedGeneration: 1, currentHealthy: %d, desiredHealthy: %d, expectedPods: %d, disruptionsAllowed: %d}\n",
		spec, healthy, desired, expected, max(0, healthy-desired))
}

const (
	replicaSet = "apps/v1 ReplicaSet"
	web        = "{app: web}"
	ready      = "{phase: Running, conditions: [{type: Ready, status: 'True'}]}"
	unready    = "{phase: Running}"
)

func TestPreflightLooksAtTheWorkloads(t *testing.T) {
	t.Parallel()
	w := workloads{cluster: bootstrap(t, at("1.33.4")), rest: kubetest.Start(t)}
	api, err := client.New(w.rest, "test")
	require.NoError(t, err)
	w.Kubernetes = api
	w.Nodes = func(ctx context.Context) ([]*corev1.Node, error) {
		return api.Nodes.List(ctx, client.Query[*corev1.Node]{})
	}
	reports := map[string]records.Report{}
	for _, name := range []string{"a", "b"} {
		kubelet := records.ComponentReport{Healthy: true}
		kubelet.Shape = w.head().Settings(config.ComponentKubelet).Shape()
		reports[name] = records.Report{Components: map[config.ComponentName]records.ComponentReport{config.ComponentKubelet: kubelet}}
		w.create(t, "/api/v1/nodes", "metadata: {name: "+name+"}")
	}
	w.state = w.withNodes(config.RoleWorker, reports)
	w.create(t, "/api/v1/namespaces/default/serviceaccounts", "metadata: {name: default}")

	t.Run("budgets", w.budgets)
	t.Run("changes that a budget does not refuse", w.sparedChanges)
	t.Run("admission webhooks", w.admission)
	t.Run("conversion webhooks", w.conversion)
}

func (w workloads) budgets(t *testing.T) {
	none, roomy := budgetOf("maxUnavailable: 0", 2, 2, 2), budgetOf("maxUnavailable: 1", 2, 1, 2)
	for name, c := range map[string]struct {
		budgets            []string
		controller, status string
		want               verdict
	}{
		"no pod may go":             {[]string{none}, replicaSet, ready, refused},
		"every pod is needed":       {[]string{budgetOf("minAvailable: 2", 2, 2, 2)}, "apps/v1 StatefulSet", ready, refused},
		"a percentage":              {[]string{budgetOf("minAvailable: 90%", 2, 3, 3)}, replicaSet, ready, refused},
		"two budgets":               {[]string{roomy, roomy}, replicaSet, ready, refused},
		"an unready pod":            {[]string{budgetOf("maxUnavailable: 0", 1, 2, 2)}, replicaSet, unready, refused},
		"blocked for now":           {[]string{budgetOf("maxUnavailable: 1", 1, 1, 2)}, replicaSet, ready, warned},
		"more pods may follow":      {[]string{budgetOf("minAvailable: 2", 1, 2, 2)}, replicaSet, ready, warned},
		"no status yet":             {[]string{"spec: {maxUnavailable: 1}"}, replicaSet, ready, warned},
		"an operator's pod":         {[]string{none}, "db.example.com/v1 Database", ready, warned},
		"an operator's budget":      {[]string{none + "metadata: {ownerReferences: [{apiVersion: v1, kind: K, name: o, uid: u}]}"}, replicaSet, ready, warned},
		"room":                      {[]string{roomy}, replicaSet, ready, silent},
		"a pending pod":             {[]string{none, none}, replicaSet, "{phase: Pending}", silent},
		"an unready pod is spare":   {[]string{budgetOf("maxUnavailable: 1", 1, 1, 2)}, replicaSet, unready, silent},
		"unready pods may go":       {[]string{budgetOf("maxUnavailable: 0, unhealthyPodEvictionPolicy: AlwaysAllow", 1, 2, 2)}, replicaSet, unready, silent},
		"a drain leaves a daemon":   {[]string{none}, "apps/v1 DaemonSet", ready, silent},
		"a drain leaves a bare pod": {[]string{none}, "", ready, silent},
	} {
		t.Run(name, func(t *testing.T) {
			pod := w.pod(t, "web-1", web, c.controller, c.status)
			for i, text := range c.budgets {
				w.budget(t, fmt.Sprint("web-", i), text)
			}
			w.expect(t, c.want, patch(newKubelet), "PodDisruptionBudget default/web-0")
			if !strings.HasPrefix(name, "a drain leaves") && name != "no status yet" {
				err := w.Kubernetes.Pods.In("default").DryRun().Post(t.Context(), pod.Name, "eviction", &policyv1.Eviction{ObjectMeta: client.Identity(pod)})
				assert.Equal(t, c.want == silent, err == nil, "the eviction API disagrees: %v", err)
			}
		})
	}
}

func (w workloads) sparedChanges(t *testing.T) {
	const subject, numbers = "PodDisruptionBudget default/web", "needs 2 healthy pods of 2"
	w.pod(t, "web-1", web, replicaSet, ready)
	w.budget(t, "web", budgetOf("maxUnavailable: 0", 2, 2, 2))
	assert.NotContains(t, w.expect(t, refused, patch(newKubelet), "would fail at web-1"), numbers, "a planner sees names only")
	_, err := w.Draft(t.Context(), w.state, change.Request{Edit: patch(newKubelet)})
	assert.ErrorContains(t, err, numbers)

	w.expect(t, refused, change.Upgrade{To: v134}, subject)
	w.expect(t, silent, change.Upgrade{To: v134, HoldKubelets: true}, subject)
	w.expect(t, silent, patch("scheduler: {extraArgs: {v: 3}}"), subject)
	w.expect(t, silent, patch(newKubelet+"rollout: {drain: {enabled: false}}"), subject)
	w.expect(t, warned, patch(newKubelet+fmt.Sprintf("addons: [{name: repair, inline: %q}]", configMap("a"))), subject)

	w.state.Online["a"] = false
	w.expect(t, warned, patch(newKubelet), subject)
	w.state.Online["a"] = true

	components := w.state.Reports["a"].Components
	current := components[config.ComponentKubelet]
	components[config.ComponentKubelet] = records.ComponentReport{Healthy: true} // the head has yet to replace it
	w.expect(t, warned, patch("scheduler: {extraArgs: {v: 3}}"), subject)
	components[config.ComponentKubelet] = records.ComponentReport{}
	w.expect(t, silent, patch(newKubelet), subject)
	components[config.ComponentKubelet] = current

	w.pod(t, "standby", "{app: standby}", replicaSet, ready)
	w.expect(t, warned, patch(newKubelet), subject)
}

func (w workloads) admission(t *testing.T) {
	w.pod(t, "web-1", web, replicaSet, ready)
	w.create(t, "/apis/apps/v1/namespaces/kube-system/daemonsets", `{metadata: {name: kube-proxy}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}`)
	for name, endpoints := range map[string]string{"empty": "", "starting": "false", "up": "true"} {
		w.create(t, "/api/v1/namespaces/default/services", "{metadata: {name: "+name+"}, spec: {ports: [{port: 443}]}}")
		if endpoints != "" { // the slice has no port, so the API server cannot dial its address
			w.create(t, "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", fmt.Sprintf(`{addressType: IPv4,
  metadata: {name: %s, labels: {kubernetes.io/service-name: %[1]s}}, endpoints: [{addresses: [192.0.2.1], conditions: {ready: %s}}]}`, name, endpoints))
		}
	}
	on := func(service, operation, resource string) string {
		return fmt.Sprintf("clientConfig: {service: {namespace: default, name: %q}}\nrules: [{apiGroups: ['*'], apiVersions: ['*'], operations: [%s], resources: [%q]}]\n",
			service, operation, resource)
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	cordons := on("missing", "UPDATE", "nodes")
	_, cordonRules, _ := strings.Cut(cordons, "rules")
	drain, upgrade := patch(newKubelet), change.Upgrade{To: v134, HoldKubelets: true}
	for name, c := range map[string]struct {
		webhook string
		edit    change.Edit
		want    verdict
	}{
		"cordons":               {cordons, drain, refused},
		"a Service of no name":  {on("a/b,c", "UPDATE", "nodes"), drain, refused},
		"evictions":             {on("empty", "CREATE", "pods/*"), drain, refused},
		"kube-proxy":            {on("empty", "CREATE", "pods"), upgrade, refused},
		"replacements":          {on("empty", "CREATE", "pods"), drain, warned},
		"rewrites":              {on("empty", "UPDATE", "ingresses"), upgrade, warned},
		"pods that may start":   {on("starting", "UPDATE", "nodes"), drain, warned},
		"conditions":            {cordons + "matchConditions: [{name: a, expression: 'false'}]", drain, warned},
		"a possible repair":     {cordons, patch(newKubelet + "scheduler: {extraArgs: {v: 3}}"), warned},
		"a backend":             {on("up", "UPDATE", "nodes"), drain, silent},
		"it fails open":         {cordons + "failurePolicy: Ignore", drain, silent},
		"other resources":       {on("missing", "UPDATE", "nodes/status"), drain, silent},
		"other objects":         {cordons + "objectSelector: {matchLabels: {a: b}}", drain, silent},
		"other namespaces":      {on("empty", "CREATE", "pods/*") + "namespaceSelector: {matchLabels: {a: b}}", drain, silent},
		"a change of no node":   {cordons, patch("scheduler: {extraArgs: {v: 3}}"), silent},
		"a URL is never judged": {"clientConfig: {url: 'https://" + listener.Addr().String() + "'}\n" + "rules" + cordonRules, drain, silent},
	} {
		t.Run(name, func(t *testing.T) {
			webhook := parse[admissionv1.ValidatingWebhook](t, "name: hook.example.com\nsideEffects: None\nadmissionReviewVersions: [v1]\n"+c.webhook)
			created, err := w.Kubernetes.ValidatingWebhooks.Create(t.Context(), &admissionv1.ValidatingWebhookConfiguration{
				ObjectMeta: metav1.ObjectMeta{Name: "policy"}, Webhooks: []admissionv1.ValidatingWebhook{*webhook},
			})
			require.NoError(t, err)
			keep(t, w.Kubernetes.ValidatingWebhooks, created)
			assert.NotContains(t, w.expect(t, c.want, c.edit, "ValidatingWebhookConfiguration policy"), "hook.example.com", "a planner sees names only")
		})
	}

	require.NoError(t, listener.SetDeadline(time.Now().Add(50*time.Millisecond))) // a connection would be queued already
	_, err = listener.Accept()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded, "something connected to a webhook's URL")
	listener.Close()

	created, err := w.Kubernetes.MutatingWebhooks.Create(t.Context(), &admissionv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "defaults"},
		Webhooks:   []admissionv1.MutatingWebhook{*parse[admissionv1.MutatingWebhook](t, "name: hook.example.com\nsideEffects: None\nadmissionReviewVersions: [v1]\n"+cordons)},
	})
	require.NoError(t, err)
	keep(t, w.Kubernetes.MutatingWebhooks, created)
	_, err = w.Draft(t.Context(), w.state, change.Request{Edit: drain})
	assert.Regexp(t, `MutatingWebhookConfiguration defaults: .* refuse cordons: .*hook.example.com: Service "default/missing" does not exist`, err)
	assert.Eventually(t, func() bool {
		return apierrors.IsInternalError(w.Kubernetes.Nodes.DryRun().Patch(t.Context(), "a", []byte(`{"spec": {"unschedulable": true}}`)))
	}, time.Minute, 50*time.Millisecond, "the API server does refuse a cordon")
}

func (w workloads) conversion(t *testing.T) {
	// The definition that matters sorts last, so that it is on the second page.
	const last = 30
	for n := 10; n <= last; n++ {
		w.create(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`{metadata: {name: k%ds.example.com}, spec: {
  group: example.com, scope: Cluster, names: {kind: K%[1]d, plural: k%[1]ds}, versions: [
  {name: v1, served: true, storage: true, schema: &s {openAPIV3Schema: {type: object}}}, {name: v2, served: %t, storage: false, schema: *s}],
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: missing}}}}}}`, n, n == last))
	}
	said := w.expect(t, warned, change.Upgrade{To: v134}, "CustomResourceDefinition k30s.example.com")
	assert.Equal(t, 1, strings.Count(said, "CustomResourceDefinition"), said)
	w.expect(t, silent, patch(newKubelet), "CustomResourceDefinition")
}
