// Package rotation does the leader's work in a rotation of keys, apart from the restarts. It finishes a phase, and finds what still
// depends on the old keys. It touches Kubernetes and the store.
package rotation

import (
	"context"
	"errors"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/k8s/client"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Work has the connections that the leader's tasks need. Keys returns the keys that are in force on this node.
type Work struct {
	Keys       func() pki.Keys
	Store      *store.Store
	Clients    *clients.Clients
	Kubernetes *client.API
}

// Finish does what must follow the restarts of the phases Sign and Retire. It is safe to repeat.
func (w *Work) Finish(_ context.Context, state *records.ClusterState, _ *store.Fence) error {
	if r := state.Head.Rotation; r.Phase == pki.PhaseSign && r.Replaces(pki.ScopeEncryptionKey) {
		return errors.New("this skegd cannot rewrite the stored data under another key")
	}
	return nil
}

// Dependents lists what an operator should know of before the old keys are retired. The rollout adds the workers that are down.
func (w *Work) Dependents(ctx context.Context, state *records.ClusterState) ([]resources.KeyDependent, error) {
	return w.podsRereadingTokens(ctx, state, time.Now())
}
