package cli

import (
	"context"
	"crypto/tls"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

func (d *daemon) IssueCredential(_ context.Context, r *skegv1.IssueCredentialRequest) (*skegv1.IssueCredentialResponse, error) {
	roots, err := pki.NewRoots(time.Now())
	if err != nil {
		return nil, err
	}
	certificate, err := credential.Sign(roots, credential.Request{
		Name: r.GetName(), Role: credential.Role(r.GetRole()), Lifetime: r.GetTtl().AsDuration(), PublicKey: r.GetPublicKey(),
	}, time.Now())
	return &skegv1.IssueCredentialResponse{Certificate: certificate}, err
}

func TestCredentialsPrintsASkegconfigFromADaemonOrFromANodesDisk(t *testing.T) {
	serve(t, &daemon{})
	roots, err := pki.NewRoots(time.Now())
	require.NoError(t, err)
	dir := statedir.Dir(t.TempDir())
	require.NoError(t, dir.Seed().Write(statedir.Seed{Roots: roots, CachedState: statedir.CachedState{Head: &records.Revision{Config: config.Cluster{Name: "a"}}}}))
	require.NoError(t, dir.Node().Write(statedir.NodeDocument{}))

	for _, source := range [][]string{nil, {"--state-dir", string(dir)}} {
		stdout, stderr := skegctl(t, exitDone, append([]string{"credentials", "--role", "operator", "--name", "ci", "--ttl", "1h"}, source...)...)
		write(t, "issued", stdout)
		file, err := client.LoadConfig("issued")
		require.NoError(t, err)
		pair, err := tls.X509KeyPair(file.Contexts["a"].Crt, file.Contexts["a"].Key)
		require.NoError(t, err)
		c, _ := credential.Of(pair.Leaf)
		assert.Equal(t, []any{"ci", credential.Operator, time.Hour}, []any{c.Name, c.Role, c.Expires.Sub(c.Issued)})
		assert.Contains(t, stderr, c.ID)
	}
	for _, args := range [][]string{{}, {"--role", "root"}, {"--role", "admin", "--name", "a b"}, {"lst"}, {"--role", "admin", "--state-dir", "none"}} {
		stdout, _ := skegctl(t, exitInvalid, append([]string{"credentials"}, args...)...)
		assert.Empty(t, stdout)
	}
}

func TestCertsListsEachNodesAndTheCallersOwn(t *testing.T) {
	n1 := serve(t, &daemon{})
	n1.Put(resources.New("ca", resources.CertificateSpec{Subject: "CN=kubernetes", Expires: time.Now().Add(241 * time.Hour)}))
	stdout, stderr := skegctl(t, exitFailed, "certs", "-n", "n1,n9")
	assert.Regexp(t, `\nn1 +ca +\S+ +10d +CN=kubernetes\n- +credential [0-9a-f]{16} +\S+ +\d+m +CN=admin\n$`, stdout)
	assert.Contains(t, stderr, "n9")
}
