package server

import (
	"errors"
	"fmt"
	"time"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// newKeys returns the set that is to follow the present one.
func (s *server) newKeys(state *records.ClusterState, present pki.KeySet, scope pki.Scope, request *skegv1.KeyOrigin) (set pki.KeySet, err error) {
	origin, err := originOf(request, scope)
	if origin.KeyType = state.Head.Config.ServiceAccounts.KeyType; err == nil {
		set, err = present.ReplaceFrom(origin, scope, state.Head.Number, time.Now())
	}
	for _, member := range state.SortedMembers() {
		if err == nil && scope.Covers(pki.ScopeCA) {
			// All nodes have the same balancer address. A report has the node's own names for the components that share the API server's CA.
			node := config.Node{Balancer: s.self.Balancer}
			node.Overrides.APIServer.CertSANs = state.Reports[member.Name].CertSANs
			err = change.CheckNames(set.Roots, &state.Head.Config, member, &node)
		}
	}
	if err != nil {
		return set, &change.Refusal{Reason: "no rotation has begun:\n" + err.Error()}
	}
	return set, nil
}

func originOf(request *skegv1.KeyOrigin, scope pki.Scope) (origin pki.Origin, err error) {
	if origin.SelfSigned = request.GetSelfSigned(); origin.SelfSigned && !scope.Covers(pki.ScopeCA) {
		return origin, errors.New("--self-signed is for a rotation of the CAs")
	}
	if len(request.GetFiles()) == 0 {
		return origin, nil
	}
	files := pki.OwnFiles{Contents: map[pki.File][]byte{}}
	for name, content := range request.GetFiles() {
		files.Contents[pki.File(name)] = content
	}
	if origin.Own, err = files.Parse(time.Now()); err == nil && !origin.Own.Supplies(scope) {
		err = fmt.Errorf("--pki has no key that a rotation of %s would use", scope)
	}
	return origin, err
}

// keyType warns if the service account key is not of the configured type, as can happen after a restore.
func (w *warnings) keyType(roots pki.Roots, head *records.Revision) {
	if wanted := head.Config.ServiceAccounts.KeyType; wanted != "" && !head.Rotation.Active() && roots.KeyType() != wanted {
		w.add("", "serviceAccounts.keyType", fmt.Sprintf("it is %s, and the key is %s; run `skegctl rotate service-account-key`", wanted, roots.KeyType()))
	}
}
