package recovery

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/etcd/pages"
	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	kmsPrefix = "k8s:enc:kms:"
	// kmsPage keeps a page of the largest objects below 200 MiB.
	kmsPage = 128
)

var errNeedsIPv6 = errors.New("the cluster's API servers need an IPv6 address")

// RestoreCopy restores a snapshot as a sealed copy: one node on loopback, with a configuration that package sealed has adapted.
func RestoreCopy(ctx context.Context, dir statedir.Dir, archive string) error {
	if dir.Claimed() {
		return &change.Refusal{Reason: string(dir) + " belongs to a node"}
	}
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return err
	}
	// The address is written into etcd's data, so it must be chosen before the configuration can be read.
	err := restoreCopyAt(ctx, dir, archive, netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if errors.Is(err, errNeedsIPv6) {
		return restoreCopyAt(ctx, dir, archive, netip.IPv6Loopback())
	}
	return err
}

func restoreCopyAt(ctx context.Context, dir statedir.Dir, archive string, address netip.Addr) error {
	node, err := setup.ReadNode(&configdoc.Source{Name: "the copy", Text: fmt.Appendf(nil,
		"{apiVersion: %s, kind: Node, name: copy, address: %q, executor: process}", config.APIVersion, address)}, nil)
	if err != nil {
		return err
	}
	record := &sealed.Record{Address: address}
	if _, err := Restore(ctx, Options{Dir: dir, Archive: snapshot.File(archive), Author: setup.AdminName, Node: node, copy: record}); err != nil {
		return err
	}
	return dir.SealedCopy().Write(*record)
}

// Adapter returns the function that adapts each new configuration of a sealed copy. For any other node it returns nil.
func Adapter(dir statedir.Dir) (func(*config.Cluster) error, error) {
	record, isCopy, err := dir.SealedCopy().Read()
	if !isCopy {
		return nil, err
	}
	return func(cluster *config.Cluster) error {
		adapted := record
		adapted.Omissions = slices.Clone(record.Omissions)
		adapted.Adapt(cluster)
		return dir.SealedCopy().Write(adapted)
	}, nil
}

// adaptCopy adapts a copy's first revision and its data. from is the revision that head restores.
func (o Options) adaptCopy(ctx context.Context, client *clientv3.Client, state *records.ClusterState, from int64, head *records.Revision) error {
	record := o.copy
	if head.Config.Network.ServiceSubnets[0].Addr().Is6() && record.Address.Is4() {
		return errNeedsIPv6
	}
	if err := record.FindMissingFiles(&head.Config, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil || strings.HasPrefix(path, o.Dir.PKI()+"/") // the daemon has yet to write those
	}); err != nil {
		return &change.Refusal{Reason: err.Error()}
	}
	record.Version, record.Prefix = head.Config.Kubernetes.Version, sealed.Prefix(&head.Config)
	record.Etcd = head.Etcd()
	if from != state.Head.Number {
		record.Omissions.Add(sealed.CodeRollout, fmt.Sprint("revision ", state.Head.Number),
			fmt.Sprintf("it was still being rolled out, so the copy starts from revision %d", from))
	}
	if head.Soaks() {
		record.Omissions.Add(sealed.CodeRollout, "the soak of Kubernetes "+record.Version.String(), "the copy starts as if it had ended, without emulation")
		head.SoakFrom = config.Version{}
	}
	record.Adapt(&head.Config)
	state.Members, state.NodeUpdates = nil, nil

	// Otherwise the copy would wait for the original's Leases to expire.
	for _, name := range []config.ComponentName{config.ComponentControllerManager, config.ComponentScheduler} {
		if _, err := client.Delete(ctx, record.Prefix+"leases/kube-system/"+string(name)); err != nil {
			return err
		}
	}
	if !slices.ContainsFunc(record.Omissions, func(o sealed.Omission) bool { return o.Code == sealed.CodeKMS }) {
		return nil
	}
	return withholdKMSObjects(ctx, client, record)
}

// withholdKMSObjects deletes the objects that a KMS has encrypted. With one Secret that it cannot read, an API server is never ready.
func withholdKMSObjects(ctx context.Context, client *clientv3.Client, record *sealed.Record) error {
	counts := map[string]int{}
	for page, err := range pages.Below(ctx, client.Get, record.Prefix, kmsPage) {
		if err != nil {
			return err
		}
		var deletions []clientv3.Op
		for _, kv := range page {
			if bytes.HasPrefix(kv.Value, []byte(kmsPrefix)) {
				resource, _, _ := strings.Cut(strings.TrimPrefix(string(kv.Key), record.Prefix), "/")
				counts[resource]++
				deletions = append(deletions, clientv3.OpDelete(string(kv.Key)))
			}
		}
		if _, err := client.Txn(ctx).Then(deletions...).Commit(); err != nil {
			return err
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(counts)) {
		record.Withheld += counts[resource]
		record.Omissions.Add(sealed.CodeKMS, record.Prefix+resource, fmt.Sprintf("a KMS has encrypted %d of these objects, which the copy goes without", counts[resource]))
	}
	return nil
}
