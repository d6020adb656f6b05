// Package rehearsal boots a snapshot as a sealed copy of its cluster, makes a change there, and reads every stored object before
// and after. The copy is an ordinary skegd, whose API this package calls from outside the seal.
//
// It writes only in a temporary directory, which it deletes, and in the cache of Kubernetes' binaries.
package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
)

// Options describe a rehearsal.
type Options struct {
	// Snapshot writes the archive to restore.
	Snapshot func(context.Context, io.Writer) error
	// NodeFiles are absolute paths of regular files, which the copy gets at the same paths.
	NodeFiles []string
	// Change is nil if the copy is only to be booted and read.
	Change   *Change
	Progress func(string)
}

// Change is what a rehearsal tries.
type Change struct {
	// Target is the Kubernetes version that the change names, if any. Route has the versions that the cluster itself would pass
	// through, if it has been asked.
	Target config.Version
	Route  []config.Version
	// Etcd is the etcd.version of a change that replaces the document. It is nil for any other change.
	Etcd *config.Version
	// Submit makes the change through the copy's API. Follow shows the progress of its rollout, and returns the outcome.
	Submit func(context.Context, *client.Client) (*skegv1.ChangeResponse, error)
	Follow func(context.Context, *client.Client, *skegv1.AwaitRequest) (*skegv1.Progress, error)
}

// ErrInvalid marks a snapshot that cannot be restored as it is.
var ErrInvalid = errors.New("the snapshot cannot be restored")

// ErrLeftBehind marks a copy that is still on disk.
var ErrLeftBehind = errors.New("the copy could not be deleted")

// Run returns a report if the rehearsal came to a result, good or bad. By then the copy is gone.
func Run(ctx context.Context, o Options) (_ *Report, err error) {
	w, err := newWorkspace(ctx, o.NodeFiles)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, w.remove()) }()
	info, record, err := w.restore(ctx, o)
	if err != nil {
		return nil, err
	}
	for _, version := range slices.Backward(o.Change.versionsFrom(record.Version)) { // a mistyped target fails first
		if err := w.addKubernetes(ctx, version, o.Progress); err != nil {
			return nil, err
		}
	}
	for _, etcd := range o.Change.etcdsFrom(record.Etcd) {
		if err := w.addEtcd(ctx, etcd, o.Progress); err != nil {
			return nil, err
		}
	}

	o.Progress(fmt.Sprintf("Starting the copy on Kubernetes %s.", record.Version))
	report := &Report{Cluster: info.Cluster, Taken: info.Taken, Version: record.Version}
	if err := w.boot(ctx, record, func(ctx context.Context, c *sealedCopy) error { return c.rehearse(ctx, o, report) }); err != nil {
		return nil, err
	}
	// The daemon has added what it set aside of the change.
	if record, _, err = w.stateDir().SealedCopy().Read(); err != nil {
		return nil, err
	}
	report.NotRehearsed = slices.Concat(sealed.Omissions{{
		Code: sealed.CodeNodes, Name: "kubelets and nodes",
		Reason: "the copy is one node without a kubelet: no pod runs, no image is pulled, and no Node document applies",
	}}, record.Omissions, report.NotRehearsed)
	report.Passed = len(report.Failures) == 0
	return report, nil
}

// versionsFrom returns the versions that a copy needs in order to start at one and make the change. c may be nil.
func (c *Change) versionsFrom(start config.Version) []config.Version {
	needed := []config.Version{start}
	if c == nil || c.Target.Major != start.Major || c.Target.Compare(start) <= 0 {
		return needed // the copy says why it refuses such a version
	}
	known := c.Route
	if len(known) == 0 {
		known = binaries.Available()
	}
	for minor := versions.MinorOf(start) + 1; minor < versions.MinorOf(c.Target); minor++ {
		needed = append(needed, versions.Waypoint(minor, known))
	}
	return append(needed, c.Target)
}

// etcdsFrom is versionsFrom for etcd.
func (c *Change) etcdsFrom(start versions.Etcd) []versions.Etcd {
	if c == nil || c.Etcd == nil || (!c.Etcd.IsZero() && versions.SupportedEtcd(*c.Etcd) != nil) {
		return []versions.Etcd{start}
	}
	return []versions.Etcd{start, {Version: *c.Etcd, Follows: start.Minor().Stored()}}
}

// rehearse stops at the first stage that adds a failure to the report.
func (c *sealedCopy) rehearse(ctx context.Context, o Options, report *Report) (err error) {
	if report.Failures, err = c.awaitAPIServer(ctx); err != nil || len(report.Failures) > 0 {
		return err
	}
	o.Progress("Reading every stored object.")
	if report.Before, err = c.takeCensus(ctx, &report.NotRehearsed); err != nil {
		return err
	}
	if o.Change == nil && report.blame(report.Before.Unreadable, "cannot be read") {
		return nil
	}
	if report.Failures, err = c.awaitHealth(ctx); err != nil || len(report.Failures) > 0 || o.Change == nil {
		return err
	}

	o.Progress("Making the change in the copy.")
	if err := c.change(ctx, o.Change, report); err != nil || len(report.Failures) > 0 {
		return err
	}
	o.Progress("Reading every stored object again.")
	if report.After, err = c.takeCensus(ctx, &report.NotRehearsed); err != nil {
		return err
	}
	report.blame(report.After.lostSince(report.Before), "can no longer be read")
	return nil
}
