package server

import (
	"bytes"
	"errors"
	"io/fs"
	"time"

	"github.com/skeg-project/skeg/internal/app/skegconfig"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
)

// carryOwnSkegconfig takes the skegconfig in the state directory through a rotation of the CAs. That gives nobody more than they had,
// since the CA's key is in the same directory. A file that has been deleted stays deleted.
func (s *server) carryOwnSkegconfig(keys pki.Keys) error {
	r := keys.Rotation
	if s.ControlPlane == nil || r == nil || !r.Scope.Covers(pki.ScopeCA) {
		return nil
	}
	file, err := skegconfig.Read(s.Dir.Skegconfig())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for name, was := range file.Contexts {
		if !bytes.Contains(was.CA, []byte(r.From.CAs[pki.SkegCA])) && !bytes.Contains(was.CA, []byte(r.To.CAs[pki.SkegCA])) {
			continue // another cluster's
		}
		next, err := s.carried(was, keys)
		if err == nil && (!bytes.Equal(next.CA, was.CA) || !bytes.Equal(next.Crt, was.Crt)) {
			err = skegconfig.Edit(s.Dir.Skegconfig(), func(f *skegconfig.File) error { return f.SetCredential(name, next) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// carried returns a context that trusts the CAs in force. If the outgoing CA has signed its credential, it has a new key and a credential
// with the same name, role and expiry. A credential that has expired or been revoked is not replaced.
func (s *server) carried(context client.Context, keys pki.Keys) (client.Context, error) {
	certificate, err := pki.KeyPair{Cert: string(context.Crt)}.Certificate()
	if err != nil {
		return context, err
	}
	context.CA = []byte(keys.Bundle(pki.SkegCA))
	held, personal := credential.Of(certificate)
	now := time.Now()
	if !personal || !withholdsKeys(keys) || outlastsRotation(keys, certificate) || !held.Expires.After(now) || s.Dir.Revoked(now).Has(held.ID) {
		return context, nil
	}
	wanted := credential.Request{Name: held.Name, Role: held.Role, Lifetime: held.Expires.Sub(now)}
	if context.Key, wanted.PublicKey, err = credential.NewKey(); err != nil {
		return context, err
	}
	if context.Crt, err = credential.Sign(keys.Lasting(), wanted, now); err != nil {
		return context, err
	}
	issued, err := credential.Parse(context.Crt)
	if err == nil {
		s.seen.add(issued)
	}
	return context, err
}
