// Package store keeps skeg's shared state in etcd: revisions, add-on contents, members, rollouts and locks.
//
// It touches only keys below /skeg/v1/, where "v1" is the version of their layout:
//
//	live/cluster/…   members, reports, grants, node updates (as visits/), nodes' steps, rollouts, rewrites, locks, revocations
//	live/status/…    each add-on's status
//	live/vip/ADDRESS the node that holds a floating address, written by its balancer
//	live/backup      how the uploads of snapshots are going
//	log/N            revision N, immutable
//	history/N        the summary of revision N
//	requests/ID      the revision that a request wrote
//	catalog/DIGEST   an add-on's contents, whose chunks are below contents/DIGEST/
//	inventory/…      the objects that the add-on applier has created
//	tokens/ID        a join token's hash, and how often it has been used
//	credentials/ID   whom a credential is for, and until when
//	vacated/ADDRESS  the control-plane node that once had the address
//
// Every daemon watches live/ and log/, and keeps live/ and the newest revision in memory as a records.ClusterState.
package store

import (
	"fmt"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/records"
)

const (
	root          = "/skeg/v1/"
	livePrefix    = root + "live/"
	clusterPrefix = livePrefix + "cluster/"
	statusPrefix  = livePrefix + "status/"
	vipPrefix     = livePrefix + "vip/"
	backupKey     = livePrefix + "backup"
	logPrefix     = root + "log/"

	baselineKey      = clusterPrefix + "baseline"
	etcdFloorKey     = clusterPrefix + "etcd-floor"
	floorKey         = clusterPrefix + "floor"
	decidedKey       = clusterPrefix + "decided"
	rewritesKey      = clusterPrefix + "rewrites"
	memberPrefix     = clusterPrefix + "members/"
	removedPrefix    = clusterPrefix + "removed/"
	revokedPrefix    = clusterPrefix + "revoked/"
	onlinePrefix     = clusterPrefix + "online/"
	reportPrefix     = clusterPrefix + "reports/"
	grantPrefix      = clusterPrefix + "grants/"
	nodeUpdatePrefix = clusterPrefix + "visits/"
	nodeStepPrefix   = clusterPrefix + "steps/"
	rolloutPrefix    = clusterPrefix + "rollouts/"
	lockPrefix       = clusterPrefix + "locks/"

	historyPrefix    = root + "history/"
	requestPrefix    = root + "requests/"
	catalogPrefix    = root + "catalog/"
	contentsPrefix   = root + "contents/"
	inventoryPrefix  = root + "inventory/"
	tokenPrefix      = root + "tokens/"
	credentialPrefix = root + "credentials/"
	vacatedPrefix    = root + "vacated/"
)

// numbered pads n, so that keys sort as numbers do.
func numbered(prefix string, n int64) string { return fmt.Sprintf("%s%020d", prefix, n) }

// Store is skeg's state in one etcd cluster.
type Store struct {
	client *clientv3.Client
	codec  codec

	// claiming is locked while this daemon has a Claim.
	claiming sync.Mutex

	// lagging is signalled when a caller waits for the watch to reach a revision.
	lagging chan struct{}

	mu      sync.Mutex
	state   *records.ClusterState
	changed chan struct{} // closed when a newer state is announced
	// pending are the events that have not been applied to state yet. With them, the watch has reached the etcd revision seen.
	pending  []*mvccpb.KeyValue
	seen     int64
	advanced chan struct{} // closed when seen rises
}

// New returns a store whose values are encrypted with key, or with one of the others. The store has no ClusterState until Follow runs.
func New(client *clientv3.Client, key []byte, others ...[]byte) (*Store, error) {
	codec, err := newCodec(key, others...)
	if err != nil {
		return nil, err
	}
	return &Store{client: client, codec: codec, lagging: make(chan struct{}, 1), changed: make(chan struct{}), advanced: make(chan struct{})}, nil
}

// UseKeys makes the store encrypt with key from now on. It can then read only the values of that key and of the others.
func (s *Store) UseKeys(key []byte, others ...[]byte) error { return s.codec.use(key, others...) }
