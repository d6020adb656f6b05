package setup

import (
	"errors"
	"time"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
)

// UseOwnKeys makes the cluster start from the CAs and the service account key in a directory of kubeadm's layout.
func (p *Plan) UseOwnKeys(dir string) error {
	if err := p.readOwnKeys(dir); err != nil {
		return &change.Refusal{Reason: "the keys in " + dir + " cannot be used, and nothing was changed:\n" + err.Error()}
	}
	return nil
}

func (p *Plan) readOwnKeys(dir string) error {
	files, err := pki.ReadOwn(dir)
	if err != nil {
		return err
	}
	own, err := files.Parse(time.Now())
	if err != nil {
		return err
	}
	cluster, node := &p.Revision.Config, &p.Node.Config
	roots, err := pki.Origin{Own: own, KeyType: cluster.ServiceAccounts.KeyType}.NewRoots(time.Now())
	if err = errors.Join(err, change.CheckNames(roots, cluster, records.MemberOf("", node), node)); err != nil {
		return err
	}
	p.roots, p.notes = &roots, append(p.notes, own.Notes(pki.ScopeAll)...)
	return nil
}

func (p *Plan) keys() (pki.Roots, error) {
	if p.roots != nil {
		return *p.roots, nil
	}
	return pki.Origin{KeyType: p.Revision.Config.ServiceAccounts.KeyType}.NewRoots(time.Now())
}
