package kubetest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
)

// Etcd returns a client of the server's etcd, which is closed when the test ends.
func (s *Server) Etcd(t testing.TB) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{s.etcd.Clients[0].Addr().String()}, Logger: zap.NewNop()})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Freeze makes admission refuse every update of a resource's objects with this name, with the message "it is frozen". The policy and
// its binding are named after the resource. They take effect after a moment.
func Freeze(t testing.TB, server *rest.Config, resource schema.GroupResource, name string) {
	t.Helper()
	const api = "/apis/admissionregistration.k8s.io/v1/"
	Create(t, server, api+"validatingadmissionpolicies", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {
		"matchConstraints": {"resourceRules": [{"operations": ["UPDATE"], "apiGroups": [%q], "apiVersions": ["*"], "resources": [%q]}]},
		"validations": [{"expression": "object.metadata.name != '%s'", "message": "it is frozen"}]}}`, resource, resource.Group, resource.Resource, name))
	Create(t, server, api+"validatingadmissionpolicybindings",
		fmt.Sprintf(`{"metadata": {"name": %[1]q}, "spec": {"policyName": %[1]q, "validationActions": ["Deny"]}}`, resource))
}
