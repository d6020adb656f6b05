package faults

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
)

// createCluster creates the cluster with the commands that an operator would run.
func (r *run) createCluster() {
	first := r.nodes[0]
	enrol := func(n *node, document string, args ...string) {
		command := n.command(r.Skegd, append(args, "--state-dir", n.disk, "-f", "-")...)
		command.Stdin = strings.NewReader(document)
		execute(command)
		n.startDaemon()
	}
	// The API servers can share one audit log only if the file already exists, because they then append to it.
	must(os.WriteFile(r.auditLog(), nil, 0o600))
	enrol(first, firstDocument(r.Scenario.Version, r.Scenario.floatingAddress(), r.auditLog())+"---\n"+first.document(), "init")
	for _, n := range r.nodes[1:] {
		enrol(n, n.document(), "join", strings.TrimSpace(r.ctl("token", "create", "--role", "controlplane")))
	}

	r.connect()
	if problems := r.converge(); len(problems) > 0 {
		panic(fmt.Sprint("the new cluster did not become healthy: ", problems))
	}
	r.fetchKubeconfig()
}

// connect makes the clients and the watches use what the skegconfig now holds. No call may be in progress.
func (r *run) connect() {
	credentials := got(got(client.LoadConfig(r.nodes[0].path("skegconfig"))).Current())
	var all []string
	for _, n := range r.nodes {
		credentials.Endpoints, all = []string{n.address}, append(all, n.address)
		r.clients[n] = got(client.New(credentials))
	}
	credentials.Endpoints = all
	r.api = got(client.New(credentials))
	r.watchResources()
}

func (r *run) fetchKubeconfig() {
	r.kubeconfig = got(clientcmd.RESTConfigFromKubeConfig([]byte(r.ctl("kubeconfig"))))
	r.kubeconfig.QPS = -1
	r.configMaps = got(typedcorev1.NewForConfig(r.kubeconfig)).ConfigMaps(metav1.NamespaceDefault)
}

// plantCanaries creates objects and files that skeg does not own, and records the initial keys. It also makes a dry run,
// whose output could leak secrets.
func (r *run) plantCanaries() {
	for _, name := range []string{adoptedObject, foreignObject} {
		got(r.core(r.nodes[0]).ConfigMaps(metav1.NamespaceDefault).Create(context.Background(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
	}
	for _, n := range r.nodes {
		for _, name := range foreignFiles {
			must(os.MkdirAll(filepath.Dir(n.path(name)), 0o700))
			must(os.WriteFile(n.path(name), []byte("mine"), 0o600))
		}
		r.record(func(h *History) { h.readKeys(n) })
	}
	identities, _, err := r.survey()
	must(err)
	must(r.writeSecret(context.Background(), r.secretsOn(r.nodes[0])))
	keys := r.keys()
	r.record(func(h *History) { h.Before, h.FirstKeys = identities, keys })
	preview := Change{Write: Settings{Token: 1, Objects: objects(1), Marks: map[config.ComponentName]int{config.ComponentScheduler: 1}}}
	r.note("a dry run", r.ctl("patch", "--dry-run", "-p", string(preview.patch())))
}

// survey returns an identity for each thing that skeg must not delete, or "" if the thing is gone. It also returns the
// values of the add-ons' ConfigMaps.
func (r *run) survey() (identities, values map[string]string, err error) {
	err = r.retry(func(ctx context.Context) error {
		identities, values = map[string]string{"ConfigMap " + adoptedObject: "", "ConfigMap " + foreignObject: "", "ConfigMap " + constantObject: ""}, map[string]string{}
		list, err := r.configMaps.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, item := range list.Items {
			if _, lasting := identities["ConfigMap "+item.Name]; lasting {
				identities["ConfigMap "+item.Name] = string(item.UID)
			}
			values[item.Name] = item.Data["key"]
		}
		etcd, err := r.api.Cluster().EtcdMembers(ctx, &skegv1.EtcdMembersRequest{})
		for _, n := range r.nodes {
			member, _ := find(etcd.GetMembers(), func(m *skegv1.EtcdMember) bool { return m.GetName() == n.name })
			identities["the etcd member "+n.name] = member.GetId()
			for _, name := range foreignFiles {
				data, _ := os.ReadFile(n.path(name))
				identities[n.name+"'s "+name] = string(data)
			}
		}
		return err
	})
	return identities, values, err
}
