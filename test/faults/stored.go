package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"regexp"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

const (
	// plantedSecrets is enough for a fault to hit the leader while it rewrites them.
	plantedSecrets = 150
	// useEvery is the pause between two rounds of one write and two reads on an API server.
	useEvery = time.Second
)

// undecryptable matches what an API server says if it lacks a value's key. Its status is the same as for a timeout of etcd.
var undecryptable = regexp.MustCompile(`no matching (prefix|key)|unable to transform|output array was not large enough`)

func (r *run) secretsOn(n *node) typedcorev1.SecretInterface {
	return r.core(n).Secrets(metav1.NamespaceDefault)
}

// writeSecret creates a Secret whose value is its name, and records it if the write is acknowledged.
func (r *run) writeSecret(ctx context.Context, secrets typedcorev1.SecretInterface) error {
	name := fmt.Sprintf("stored-%x", rand.Uint64())
	_, err := secrets.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"key": name}}, metav1.CreateOptions{})
	if err == nil {
		r.record(func(h *History) { h.Stored = append(h.Stored, name) })
	}
	return err
}

// readSecret reads from etcd, and not from the API server's cache. It returns an error only if that says nothing about the Secret.
func (r *run) readSecret(ctx context.Context, n *node, secrets typedcorev1.SecretInterface, name string) error {
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) && !undecryptable.MatchString(err.Error()) {
		return err
	}
	r.record(func(h *History) {
		if h.Reads++; err != nil || string(secret.Data["key"]) != name {
			h.Unreadable = append(h.Unreadable, fmt.Sprintf("%s through %s at %s: %q, error: %v", name, n.name, clock(time.Now()), secret.Data["key"], err))
		}
	})
	return nil
}

func (r *run) plantSecrets() {
	secrets := r.secretsOn(r.nodes[0])
	for range plantedSecrets {
		must(r.retry(func(ctx context.Context) error { return r.writeSecret(ctx, secrets) }))
	}
}

// useSecrets writes Secrets through each API server until stop is called. Each server also reads the newest Secret, which another
// may have written with a key that it lacks, and a random one.
func (r *run) useSecrets() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var users sync.WaitGroup
	for _, n := range r.nodes {
		secrets := r.secretsOn(n)
		users.Go(func() {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				ctx, cancel := context.WithTimeout(ctx, callTimeout)
				defer cancel()
				var names []string
				r.record(func(h *History) { names = []string{h.Stored[len(h.Stored)-1], h.Stored[rand.IntN(len(h.Stored))]} })
				for _, name := range names {
					_ = r.readSecret(ctx, n, secrets, name) // a fault may keep the server from answering
				}
				_ = r.writeSecret(ctx, secrets)
			}, useEvery)
		})
	}
	return func() {
		cancel()
		users.Wait()
	}
}

// readAllSecrets reads every Secret through every API server.
func (r *run) readAllSecrets() {
	for _, n := range r.nodes {
		secrets := r.secretsOn(n)
		for _, name := range r.history.Stored {
			if err := r.retry(func(ctx context.Context) error { return r.readSecret(ctx, n, secrets, name) }); err != nil {
				r.record(func(h *History) {
					h.Unreadable = append(h.Unreadable, fmt.Sprintf("%s through %s at the end: %v", name, n.name, err))
				})
				break
			}
		}
	}
}
