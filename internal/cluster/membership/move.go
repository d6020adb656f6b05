package membership

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"go.uber.org/zap"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

// MoveWorker records a worker at a new address, and returns the new record. The caller must have authenticated the
// worker by its key. The address must pass the rules of a join, and a daemon with the same key must answer there.
func (m *Manager) MoveWorker(ctx context.Context, worker records.Member, address netip.Addr) (records.Member, error) {
	for {
		state, err := m.Store.Current(ctx)
		if err != nil {
			return worker, err
		}
		recorded := state.Members[worker.Name]
		if recorded.ID != worker.ID {
			return worker, store.ErrStale
		} else if recorded.Address == address {
			return recorded, nil
		}
		moved := recorded
		moved.Address = address
		if err := m.checkMove(state, moved); err != nil {
			return worker, err
		}
		// This node connects to an address that a worker has named only after all other checks have passed.
		if err := m.checkAnswers(ctx, moved); err != nil {
			return worker, err
		}
		switch err := m.Store.Move(ctx, state, recorded, address); {
		case errors.Is(err, records.ErrAddressTaken):
			return worker, refuse("%v", err)
		case err == nil:
			m.Log.Info("a worker has moved", zap.String("node", worker.Name), zap.Stringer("from", recorded.Address), zap.Stringer("to", address))
			return moved, nil
		case !errors.Is(err, store.ErrStale):
			return worker, err
		}
	}
}

// checkMove takes a worker's record with the new address in it.
func (m *Manager) checkMove(state *records.ClusterState, worker records.Member) error {
	document := fmt.Appendf(nil, "{apiVersion: %s, kind: Node, role: %s, name: %q, address: %q}", config.APIVersion, worker.Role, worker.Name, worker.Address)
	if err := configdoc.CheckNode(configdoc.Source{Name: worker.Name, Text: document}, &state.Head.Config); err != nil {
		return err
	}
	worker.SecondaryAddress = netip.Addr{} // the recorded one may be out of date, and only the primary address moves
	if err := m.checkAddresses(&state.Head.Config, worker); err != nil {
		return err
	}
	if err := errors.Join(
		state.CheckAddress(worker.Name, worker.Address), change.CheckNames(m.Keys().Lasting(), &state.Head.Config, worker, &config.Node{}),
	); err != nil {
		return refuse("%v", err)
	}
	return nil
}

// checkAnswers fails unless the daemon at the worker's address presents the worker's key.
func (m *Manager) checkAnswers(ctx context.Context, worker records.Member) error {
	at := netip.AddrPortFrom(worker.Address, skegv1.Port)
	if presented, err := clients.ServerCertificate(ctx, at); err != nil || pki.KeyID(presented) != worker.Key {
		return block("%s does not answer at %s, as %s sees it", worker.Name, at, m.Self.Name)
	}
	return nil
}
