package store

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/pkg/config"
)

// ErrToken means that a join token admits nobody.
var ErrToken = errors.New("the token is not valid")

// PutToken stores a join token.
func (s *Store) PutToken(ctx context.Context, id string, token Token) error {
	return s.write(ctx, []clientv3.Cmp{absent(tokenPrefix + id)}, put(s.codec, tokenPrefix+id, token))
}

// Ticket is a token that has been checked and not yet spent.
type Ticket struct {
	Role config.Role

	key     string
	token   Token
	version int64
}

// CheckToken returns a ticket if the token would admit the node with this member ID.
func (s *Store) CheckToken(ctx context.Context, id string, hash []byte, memberID string, now time.Time) (Ticket, error) {
	const advice = "make another with `skegctl token create`"
	token, version, err := get[Token](ctx, s, tokenPrefix+id)
	switch {
	case err != nil:
		return Ticket{}, err
	case version == 0 || subtle.ConstantTimeCompare(token.Hash, hash) != 1:
		return Ticket{}, fmt.Errorf("%w: the cluster does not know it, or it has expired; %s", ErrToken, advice)
	case now.After(token.Expires):
		return Ticket{}, fmt.Errorf("%w: it expired at %s; %s", ErrToken, token.Expires.UTC().Format(time.RFC3339), advice)
	case token.UsedBy != "" && token.UsedBy != memberID:
		return Ticket{}, fmt.Errorf("%w: it has been used, and works only once; %s", ErrToken, advice)
	}
	return Ticket{Role: token.Role, key: tokenPrefix + id, token: token, version: version}, nil
}

// Admit spends a ticket on a member, in place of those that it supplants. It returns ErrStale if the ticket was spent,
// or the members or the configuration changed, since they were read.
func (s *Store) Admit(ctx context.Context, view *View, ticket Ticket, member Member, supplanted []Member) error {
	ticket.token.UsedBy = member.ID
	ops := []clientv3.Op{put(s.codec, ticket.key, ticket.token), put(s.codec, memberPrefix+member.Name, member)}
	for _, old := range supplanted {
		ops = append(ops, put(s.codec, removedPrefix+old.ID, old.Name))
		if old.Name != member.Name {
			ops = append(ops, clientv3.OpDelete(memberPrefix+old.Name))
		}
	}
	unspent := clientv3.Compare(clientv3.ModRevision(ticket.key), "=", ticket.version)
	return s.write(ctx, []clientv3.Cmp{unspent, view.unchanged(memberPrefix), view.stillHead()}, ops...)
}

// Remove deletes a member's records, and shuts its credentials out.
func (s *Store) Remove(ctx context.Context, member Member) error {
	return s.insist(ctx, nil, append(s.vacate(member),
		put(s.codec, removedPrefix+member.ID, member.Name),
		clientv3.OpDelete(memberPrefix+member.Name),
		clientv3.OpDelete(onlinePrefix+member.Name),
		clientv3.OpDelete(reportPrefix+member.Name),
		clientv3.OpDelete(visitPrefix+member.Name),
		clientv3.OpDelete(grantPrefix+member.Name+"/", clientv3.WithPrefix()))...)
}

// Report writes what a node says of itself, through the fence of its Presence,
// and marks it online for as long as that lasts. A removed node is not heard.
func (f *Fence) Report(ctx context.Context, member Member, report Report) error {
	codec := f.store.codec
	return f.store.write(ctx, []clientv3.Cmp{f.held(), absent(removedPrefix + member.ID)},
		put(codec, memberPrefix+member.Name, member), put(codec, reportPrefix+member.Name, report),
		put(codec, onlinePrefix+member.Name, true, clientv3.WithLease(f.lease)))
}

// Word is what a worker has told the daemon that it follows. A nil report means that it has left that daemon.
type Word struct {
	Member Member
	Report *Report
}

// MaxWords is how many Relay takes at once, within etcd's limit on operations.
const MaxWords = 100

// Relay is Report on behalf of workers, which are online for as long as the fence's lease lasts.
// It returns once the View has caught up with the write.
func (f *Fence) Relay(ctx context.Context, words []Word) error {
	codec := f.store.codec
	ops := make([]clientv3.Op, len(words))
	for i, word := range words {
		online := onlinePrefix + word.Member.Name
		if word.Report == nil {
			stillOurs := clientv3.Compare(clientv3.LeaseValue(online), "=", f.lease)
			ops[i] = clientv3.OpTxn([]clientv3.Cmp{stillOurs}, []clientv3.Op{clientv3.OpDelete(online)}, nil)
			continue
		}
		ops[i] = clientv3.OpTxn([]clientv3.Cmp{absent(removedPrefix + word.Member.ID)}, []clientv3.Op{
			put(codec, reportPrefix+word.Member.Name, word.Report), put(codec, online, true, clientv3.WithLease(f.lease)),
		}, nil)
	}
	if err := f.store.write(ctx, []clientv3.Cmp{f.held()}, ops...); err != nil {
		return err
	}
	_, err := f.store.Current(ctx)
	return err
}
