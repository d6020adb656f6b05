package store

import (
	"bytes"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/pkg/config"
)

// clone returns a state to which the events can be applied. It shares the maps that they leave alone.
func clone(state *records.ClusterState, events []*mvccpb.KeyValue) *records.ClusterState {
	next := *state
	next.Members, next.Removed = cloneFor(events, memberPrefix, state.Members), cloneFor(events, removedPrefix, state.Removed)
	next.Reports, next.Online = cloneFor(events, reportPrefix, state.Reports), cloneFor(events, onlinePrefix, state.Online)
	next.Grants, next.Rollouts = cloneFor(events, grantPrefix, state.Grants), cloneFor(events, rolloutPrefix, state.Rollouts)
	next.NodeUpdates, next.NodeSteps = cloneFor(events, nodeUpdatePrefix, state.NodeUpdates), cloneFor(events, nodeStepPrefix, state.NodeSteps)
	next.Holders, next.Statuses = cloneFor(events, lockPrefix, state.Holders), cloneFor(events, statusPrefix, state.Statuses)
	next.Revoked = cloneFor(events, revokedPrefix, state.Revoked)
	if anyBelow(events, vipPrefix) {
		next.Holders = maps.Clone(state.Holders)
	}
	return &next
}

func cloneFor[M ~map[K]V, K comparable, V any](events []*mvccpb.KeyValue, prefix string, from M) M {
	if anyBelow(events, prefix) {
		return maps.Clone(from)
	}
	return from
}

func anyBelow(events []*mvccpb.KeyValue, prefix string) bool {
	return slices.ContainsFunc(events, func(kv *mvccpb.KeyValue) bool { return bytes.HasPrefix(kv.Key, []byte(prefix)) })
}

// applyEvent updates the state with one key's new value, or its deletion. It ignores unknown keys, which a later release may add.
func applyEvent(state *records.ClusterState, c codec, kv *mvccpb.KeyValue) (err error) {
	key, deleted := string(kv.Key), kv.Version == 0
	var name string
	below := func(prefix string) (ok bool) {
		name, ok = strings.CutPrefix(key, prefix)
		return ok
	}
	switch {
	case below(logPrefix) && !deleted && (state.Head == nil || key > numbered(logPrefix, state.Head.Number)): // Reseal writes old ones too
		state.Head, err = decode[*records.Revision](c, kv.Key, kv.Value)
	case key == baselineKey && !deleted:
		state.Baseline, err = decode[records.Baseline](c, kv.Key, kv.Value)
	case key == floorKey && !deleted:
		state.MinorFloor, err = decode[versions.Minor](c, kv.Key, kv.Value)
	case key == backupKey && !deleted:
		state.Backup, err = decode[records.BackupStatus](c, kv.Key, kv.Value)
	case key == rewritesKey && !deleted:
		state.Rewrites, err = decode[records.Rewrites](c, kv.Key, kv.Value)
	case key == etcdFloorKey && !deleted:
		state.EtcdFloor, err = decode[versions.StoredEtcdMinor](c, kv.Key, kv.Value)
	case below(memberPrefix):
		err = applyEventTo(c, state.Members, name, kv)
	case below(removedPrefix):
		err = applyEventTo(c, state.Removed, name, kv)
	case below(revokedPrefix):
		err = applyEventTo(c, state.Revoked, name, kv)
	case below(onlinePrefix):
		err = applyEventTo(c, state.Online, name, kv)
	case below(reportPrefix):
		err = applyEventTo(c, state.Reports, name, kv)
	case below(grantPrefix):
		node, component, _ := strings.Cut(name, "/")
		err = applyEventTo(c, state.Grants, records.Slot{Node: node, Component: config.ComponentName(component)}, kv)
	case below(nodeUpdatePrefix):
		err = applyEventTo(c, state.NodeUpdates, name, kv)
	case below(nodeStepPrefix):
		err = applyEventTo(c, state.NodeSteps, name, kv)
	case below(rolloutPrefix):
		number, _ := strconv.ParseInt(name, 10, 64)
		err = applyEventTo(c, state.Rollouts, number, kv)
	case below(lockPrefix):
		err = applyEventTo(c, state.Holders, records.Lock(name), kv)
	case below(vipPrefix):
		applyVIPEvent(state, name, kv)
	case below(statusPrefix):
		err = applyEventTo(c, state.Statuses, name, kv)
	}
	return err
}

func applyEventTo[K comparable, V any](c codec, into map[K]V, name K, kv *mvccpb.KeyValue) (err error) {
	if kv.Version == 0 {
		delete(into, name)
		return nil
	}
	into[name], err = decode[V](c, kv.Key, kv.Value)
	return err
}

// unchanged is the condition that no key with the prefix has been written since the state was read.
func unchanged(state *records.ClusterState, prefix string) clientv3.Cmp {
	return keyUnchanged(state, prefix).WithPrefix()
}

// keyUnchanged is like unchanged, for one key. Neither notices a deletion.
func keyUnchanged(state *records.ClusterState, key string) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(key), "<", state.EtcdRevision+1)
}

// stillHead is the condition that no revision has been written since the state was read. It compares only the keys after the head's.
func stillHead(state *records.ClusterState) clientv3.Cmp {
	var next int64
	if state.Head != nil {
		next = state.Head.Number + 1
	}
	return clientv3.Compare(clientv3.Version(numbered(logPrefix, next)), "=", 0).WithRange(clientv3.GetPrefixRangeEnd(logPrefix))
}
