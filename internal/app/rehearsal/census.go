package rehearsal

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/skeg-project/skeg/internal/etcd/pages"
	"github.com/skeg-project/skeg/internal/model/sealed"
)

const (
	keyPageSize   = 10_000
	parallelReads = 8
)

// Census says which of the objects in etcd the API server can read. Read, Skipped and Unreadable add up to Stored.
type Census struct {
	Stored int `json:"stored"`
	Read   int `json:"read"`
	// Skipped counts the objects that only a KMS or a conversion webhook could have made readable.
	Skipped    int          `json:"skipped"`
	Unreadable []Unreadable `json:"unreadable,omitempty"`
}

// Unreadable is an object that is in etcd, and that the API server does not return.
type Unreadable struct {
	Key    string `json:"key"`
	Code   Fault  `json:"code"`
	Reason string `json:"reason"`
}

// Fault says why an object is unreadable.
type Fault string

// The faults.
const (
	FaultNotServed Fault = "NotServed"
	// FaultReadFailed is an object that cannot be decrypted or decoded.
	FaultReadFailed Fault = "ReadFailed"
	// faultNeedsWebhook is counted as skipped.
	faultNeedsWebhook Fault = "NeedsWebhook"
)

// lostSince returns the unreadable objects that an earlier census does not have as such.
func (c *Census) lostSince(earlier *Census) []Unreadable {
	known := map[string]bool{}
	for _, object := range earlier.Unreadable {
		known[object.Key] = true
	}
	return slices.DeleteFunc(slices.Clone(c.Unreadable), func(object Unreadable) bool { return known[object.Key] })
}

// takeCensus lists every resource through the API server, and then looks into each key in etcd that no list accounts for.
func (c *sealedCopy) takeCensus(ctx context.Context, omissions *sealed.Omissions) (*Census, error) {
	etcd, err := c.dialEtcd()
	if err != nil {
		return nil, err
	}
	defer etcd.Close()
	keys, err := objectKeys(ctx, etcd, c.Prefix)
	if err != nil {
		return nil, fmt.Errorf("list the keys in the copy's etcd: %w", err)
	}
	extensions, err := c.readExtensions(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.omitServices(ctx, extensions, omissions); err != nil {
		return nil, err
	}
	served, err := c.readCatalog(extensions)
	if err != nil {
		return nil, err
	}
	listed, faults := c.listAll(ctx, served), make([]Unreadable, len(keys))
	var reads errgroup.Group
	reads.SetLimit(parallelReads)
	for i, kv := range keys {
		if !listed[kv.ModRevision] {
			reads.Go(func() (err error) {
				faults[i], err = c.examine(ctx, etcd, served, kv)
				return err
			})
		}
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	census := &Census{Stored: len(keys) + c.Withheld, Skipped: c.Withheld}
	for _, fault := range faults {
		switch fault.Code {
		case "":
			census.Read++
		case faultNeedsWebhook:
			census.Skipped++
		default:
			census.Unreadable = append(census.Unreadable, fault)
		}
	}
	return census, nil
}

// notObjects are the directories in which the API server keeps records of its own.
var notObjects = []string{"ranges", "masterleases", "peerserverleases"}

// objectKeys returns the keys of Kubernetes' objects in order, without their values.
func objectKeys(ctx context.Context, etcd *clientv3.Client, prefix string) (keys []*mvccpb.KeyValue, _ error) {
	for page, err := range pages.Below(ctx, etcd.Get, prefix, keyPageSize, clientv3.WithKeysOnly()) {
		if err != nil {
			return nil, err
		}
		for _, kv := range page {
			if directory, _, _ := strings.Cut(strings.TrimPrefix(string(kv.Key), prefix), "/"); !slices.Contains(notObjects, directory) {
				keys = append(keys, kv)
			}
		}
	}
	return keys, nil
}

// listAll returns the resource versions of all objects that can be listed. Each is the etcd revision that last wrote the object,
// and the API server writes one key at a time. So a resource version identifies a key.
func (c *sealedCopy) listAll(ctx context.Context, served catalog) map[int64]bool {
	type object struct {
		Metadata struct{ ResourceVersion string }
	}
	var mu sync.Mutex
	listed := map[int64]bool{}
	var lists errgroup.Group
	lists.SetLimit(parallelReads)
	for _, r := range served {
		lists.Go(func() error {
			objects, _ := list[object](ctx, c, r.path(r.versions[0], ""), asMetadata) // examine finds the object that fails a list
			mu.Lock()
			defer mu.Unlock()
			for _, o := range objects {
				revision, _ := strconv.ParseInt(o.Metadata.ResourceVersion, 10, 64) // no key has revision zero
				listed[revision] = true
			}
			return nil
		})
	}
	_ = lists.Wait()
	return listed
}

// examine reads the object at one key. It returns the zero value if the object is readable.
func (c *sealedCopy) examine(ctx context.Context, etcd *clientv3.Client, served catalog, kv *mvccpb.KeyValue) (Unreadable, error) {
	fault := Unreadable{string(kv.Key), FaultNotServed, "no API serves it"}
	r, object := served.find(strings.TrimPrefix(fault.Key, c.Prefix))
	for _, version := range r.versions {
		switch err := c.kube.RESTClient().Get().AbsPath(r.path(version, object)).Do(ctx).Error(); {
		case err == nil:
			return Unreadable{}, nil
		case apierrors.IsNotFound(err):
		case r.converted:
			fault.Code = faultNeedsWebhook
		default:
			fault.Code, fault.Reason = FaultReadFailed, err.Error()
		}
	}
	// The copy's controllers are at work. If the object has been changed or deleted since, the API server was able to read it.
	now, err := etcd.Get(ctx, fault.Key, clientv3.WithKeysOnly())
	if err != nil || len(now.Kvs) == 0 || now.Kvs[0].ModRevision != kv.ModRevision {
		return Unreadable{}, err
	}
	return fault, nil
}
