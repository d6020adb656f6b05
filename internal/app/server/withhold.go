package server

import (
	"context"
	"crypto/x509"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

// While the CAs are being replaced, a credential from the old one may be a thief's. It keeps its role, but gets no key, and nothing that
// the new keys have signed.

var errKeysWithheld = status.Error(codes.PermissionDenied, "the CAs are being replaced, and only a credential from the new CA may get keys or "+
	"credentials; `skegctl rotate` has saved one in its skegconfig, which can issue more with `skegctl credentials`")

func withholdsKeys(keys pki.Keys) bool {
	return keys.Rotation.Replaces(pki.ScopeCA) && keys.Rotation.Abortable()
}

func outlastsRotation(keys pki.Keys, certificate *x509.Certificate) bool {
	return withholdsKeys(keys) && keys.Lasting().API.Signed(certificate)
}

// admitToKeys must be called before a call reads the keys. The call is marked first. So either this check sees a rotation that
// begins, or withholdKeys sees the call.
func (s *server) admitToKeys(c *call) error {
	if c.getsKeys.Store(true); withholdsKeys(s.Keyring.Keys()) && !c.lasting {
		c.refusal = errKeysWithheld
	}
	return c.refusal
}

// redirectsBackups reports whether a revision changes who can read the backups, which hold every key.
func redirectsBackups(head, next *records.Revision) bool {
	was, is := head.Config.Etcd.Snapshots, next.Config.Etcd.Snapshots
	return was.Upload != is.Upload || !slices.Equal(was.EncryptTo.Items(), is.EncryptTo.Items())
}

// withholdKeys ends the open calls that admitToKeys would now refuse, such as a watch of the Secret resources.
func (t *calls) withholdKeys(keys pki.Keys) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, open := range t.open {
		for c := range open {
			if withholdsKeys(keys) && c.getsKeys.Load() && !c.lasting {
				c.end(errKeysWithheld)
			}
		}
	}
}

// keysFor returns the keys with which to answer a call. A rotation may have begun since the call was admitted.
func (s *server) keysFor(ctx context.Context) (pki.Keys, error) {
	keys := s.Keyring.Keys()
	return keys, s.admitToKeys(callOf(ctx))
}
