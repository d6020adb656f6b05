package kubetest

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/pki/pki"
)

// EtcdAddress returns where the server's etcd listens, without TLS.
func (s *Server) EtcdAddress() string { return s.etcd.Clients[0].Addr().String() }

// EncryptSecrets restarts the API server, so that it encrypts Secrets as skeg's do: with the first of the keys, and reading all of
// them, and those that are not encrypted.
func (s *Server) EncryptSecrets(ctx context.Context, sets ...pki.Roots) error {
	var keys []string
	for _, roots := range sets {
		name := strings.Split(roots.SecretsPrefix(), ":")[4]
		keys = append(keys, fmt.Sprintf("{name: %s, secret: %q}", name, base64.StdEncoding.EncodeToString(roots.SecretsKey)))
	}
	file := filepath.Join(s.dir, "encryption.yaml")
	if flag := "--encryption-provider-config=" + file; !slices.Contains(s.command, flag) {
		s.command = append(s.command, flag)
	}
	s.Kill()
	if err := os.WriteFile(file, fmt.Appendf(nil, `apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{secretbox: {keys: [%s]}}, {identity: {}}]}]
`, strings.Join(keys, ", ")), 0o600); err != nil {
		return err
	}
	return s.Resume(ctx)
}
