// Package secrets keeps the keys and certificates in the node's PKI directory up to date, and publishes them as resources.
//
// The package touches that directory and the keyring. On a worker it also asks a control-plane daemon for certificates.
package secrets

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"maps"
	"time"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/keyring"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// recheck bounds the wait for a renewal, because a timer notices neither a change of the clock nor a suspended machine.
const recheck = time.Hour

// Prepare brings the PKI directory up to date once, before the daemon opens any connection.
func Prepare(dir string, seed statedir.Seed, keys pki.Keys, cluster *config.Cluster, node *config.Node) (err error) {
	if node.Role == config.RoleWorker {
		worker := WorkerDirectory(dir, seed, node)
		worker.Keys = keys
		_, _, err = worker.Ensure(pki.WorkerCertificates{}, pki.Lifetime(cluster), time.Now())
	} else {
		_, _, err = pki.Ensure(dir, keys, cluster, identity(seed, node), node.Overrides, time.Now())
	}
	return err
}

func identity(seed statedir.Seed, node *config.Node) pki.Node {
	return pki.Node{
		Name: node.Name, Address: node.Address, ID: seed.MemberID, Kubelet: node.RunsKubelet(), Server: staticpod.APIServerPort.At(node.Address),
		Balancer: node.Balancer.Address, APIServerPort: node.Balancer.APIServerPort,
	}
}

var outputs = []reconcile.Kind{reconcile.Of[resources.SecretSpec](), reconcile.Of[resources.CertificateSpec](), reconcile.Of[unlisted.CertificateStatus]()}

// PKI issues certificates when their names change or they are due for renewal. Components reload them without a restart.
// It also takes the node through the phases of a rotation, and the revision that it publishes confirms a phase.
func PKI(dir string, seed statedir.Seed, ring *keyring.Keyring) reconcile.Controller {
	return reconcile.Controller{
		ID:             "secrets.PKI",
		Reads:          []reconcile.Kind{reconcile.Of[unlisted.CachedState](), reconcile.Of[resources.NodeConfigSpec]()},
		Writes:         outputs,
		ReadsExternal:  []reconcile.External{reconcile.Disk},
		WritesExternal: []reconcile.External{reconcile.Disk},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
			cached, haveCluster := reconcile.Current[unlisted.CachedState](ctx, rt)
			node, haveNode := reconcile.Current[resources.NodeConfigSpec](ctx, rt)
			if !haveCluster || !haveNode {
				return 0, nil
			}
			keys, behind := ring.Follow(cached.Head) // a node that cannot follow still renews its certificates
			leaves, renewAt, err := pki.Ensure(dir, keys, &cached.Head.Config, identity(seed, &node.Config), node.Config.Overrides, time.Now())
			if err == nil && keys.Rotation != nil {
				ca := keys.Signing().Kubernetes
				err = pki.ReplaceKubeletPairs(dir, ca, func(pair pki.KubeletPair, key crypto.PublicKey) (string, error) {
					return pki.SignKubelet(ca, &cached.Head.Config, identity(seed, &node.Config), pair, key, time.Now())
				})
			}
			err = errors.Join(behind, err)
			if err != nil {
				return 0, fail(ctx, rt, err)
			}
			return untilRenewal(renewAt), publish(ctx, rt, keys, leaves, cached.Head.Number)
		}),
	}
}

// fail publishes an error so that the node's health shows it, well before the current certificates expire.
func fail(ctx context.Context, rt reconcile.Runtime, err error) error {
	issued, _ := reconcile.Current[unlisted.CertificateStatus](ctx, rt)
	issued.Error = err.Error()
	return errors.Join(err, reconcile.Put(ctx, rt, resources.Current, issued))
}

func untilRenewal(at time.Time) time.Duration { return max(time.Second, min(time.Until(at), recheck)) }

func publish(ctx context.Context, rt reconcile.Runtime, keys pki.Keys, leaves []pki.Leaf, revision int64) error {
	secrets, certificates, err := describe(keys, leaves)
	if err != nil {
		return err
	}
	return errors.Join(
		reconcile.Replace(ctx, rt, secrets),
		reconcile.Replace(ctx, rt, certificates),
		reconcile.Put(ctx, rt, resources.Current, unlisted.CertificateStatus{Revision: revision}))
}

// describe returns the resources for the keys and certificates that the node has. A worker has no private key but its own.
func describe(keys pki.Keys, leaves []pki.Leaf) (map[string]resources.SecretSpec, map[string]resources.CertificateSpec, error) {
	roots := keys.Signing()
	secrets := map[string]resources.SecretSpec{
		"service-account":    {Key: roots.ServiceAccountKey},
		"secrets-encryption": {Key: base64.StdEncoding.EncodeToString(roots.SecretsKey)},
	}
	certificates := map[string]resources.CertificateSpec{}
	add := func(name string, pair pki.KeyPair, parsed *x509.Certificate) {
		secrets[name] = resources.SecretSpec{Certificate: pair.Cert, Key: pair.Key}
		sans := append([]string(nil), parsed.DNSNames...)
		for _, ip := range parsed.IPAddresses {
			sans = append(sans, ip.String())
		}
		certificates[name] = resources.CertificateSpec{
			Subject: parsed.Subject.String(), Issuer: parsed.Issuer.String(), SANs: sans, Expires: parsed.NotAfter,
		}
	}
	for name, ca := range map[pki.Name]pki.KeyPair{
		pki.CA: roots.Kubernetes, pki.FrontProxyCA: roots.FrontProxy, pki.EtcdCA: roots.Etcd, pki.SkegCA: roots.API,
	} {
		if ca.Cert == "" {
			continue
		}
		parsed, err := ca.Certificate()
		if err != nil {
			return nil, nil, err
		}
		add(string(name), ca, parsed)
		secrets[string(name)] = resources.SecretSpec{Certificate: ca.Cert, Key: ca.Key, Trusted: keys.Bundle(name)}
	}
	for _, leaf := range leaves {
		add(leaf.Name, leaf.KeyPair, leaf.Parsed)
	}
	maps.DeleteFunc(secrets, func(_ string, secret resources.SecretSpec) bool { return secret.Key == "" })
	return secrets, certificates, nil
}
