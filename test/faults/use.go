package faults

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedappsv1 "k8s.io/client-go/kubernetes/typed/apps/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

func (r *run) core(n *node) typedcorev1.CoreV1Interface {
	connection := rest.CopyConfig(r.kubeconfig)
	connection.Host = "https://" + n.address + ":6443"
	return got(typedcorev1.NewForConfig(connection))
}

// keys returns a hash of each node's root keys.
func (r *run) keys() map[string]map[pki.File]string {
	keys := map[string]map[pki.File]string{}
	for _, n := range r.nodes {
		keys[n.name] = map[pki.File]string{}
		for _, file := range pki.RootKeyFiles() {
			keys[n.name][file] = fmt.Sprintf("%.8x", sha256.Sum256(got(os.ReadFile(file.Path(n.path("pki"))))))
		}
	}
	return keys
}

// deploy creates a Deployment as a user would, and returns what did not work.
func (r *run) deploy() (idle []string) {
	labels := map[string]string{"app": "user"}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{GenerateName: "user-"}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels, Annotations: map[string]string{"large": strings.Repeat("x", 150_000)}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "example.invalid/app"}}},
		},
	}}
	err := r.retry(func(ctx context.Context) error {
		_, err := got(typedappsv1.NewForConfig(r.kubeconfig)).Deployments(metav1.NamespaceDefault).Create(ctx, deployment, metav1.CreateOptions{})
		return err
	})
	if err != nil {
		return []string{"it takes no Deployment: " + err.Error()}
	}
	err = r.retry(func(ctx context.Context) error {
		pods, err := r.core(r.nodes[0]).Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
		if err == nil && (len(pods.Items) == 0 || len(pods.Items[0].Status.Conditions) == 0) {
			return errors.New("no pod has been made, or the scheduler has not looked at it")
		}
		return err
	})
	if err != nil {
		return []string{fmt.Sprintf("a Deployment is not acted on by %s: %v", clock(time.Now()), err)}
	}
	return nil
}
