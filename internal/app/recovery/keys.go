package recovery

import (
	"time"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

// restoredKeys returns the keys of the new epoch: the snapshot's, with a new CA for etcd that shuts out the members from before. A node
// that has a cluster keeps the API's CA, so that operators and the other nodes can still reach it with their existing credentials.
func (o Options) restoredKeys(info snapshot.Info) (pki.Keys, error) {
	keys, err := info.Keys()
	if err != nil {
		return keys, err
	}
	var present pki.Keys
	if o.Seed != nil {
		if present, err = o.Dir.Keys(*o.Seed); err != nil {
			return keys, err
		}
	}
	fresh, err := keys.Signing().WithNewEtcdCA(time.Now())
	if err != nil {
		return keys, err
	}
	for n := range keys.Sets {
		roots := &keys.Sets[n].Roots
		if *roots = roots.WithAuthorityOf(fresh, pki.EtcdCA); o.Seed != nil {
			*roots = roots.WithAuthorityOf(present.Lasting(), pki.SkegCA)
		}
	}
	// Workers learn the CAs from the revision, so it names them if either side has ever rotated.
	if keys.Rotation == nil && present.Rotation != nil {
		keys.Rotation = &pki.Rotation{Scope: present.Rotation.Scope, Phase: pki.PhaseDone}
	}
	if keys.Rotation != nil {
		keys.Rotation = new(*keys.Rotation)
		for _, set := range keys.Sets {
			for _, public := range []*pki.PublicKeys{&keys.Rotation.From, &keys.Rotation.To} {
				if public.ID == set.ID {
					*public = set.Public()
				}
			}
		}
	}
	return keys, nil
}
