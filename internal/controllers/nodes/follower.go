package nodes

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/cluster/relay"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/resources"
)

// A worker that has lost its control-plane daemon soon tries another. The retries are jittered, so that workers do not all call at once.
const firstRetry, lastRetry = 100 * time.Millisecond, 3 * time.Second

// Follower does for a worker what config.Watcher and Presence do for a control-plane node. It receives the cluster state
// from a control-plane daemon, and sends the worker's reports to that daemon.
func Follower(peers *clients.Clients, self records.Member, fromDisk statedir.CachedState, lifecycle Lifecycle) reconcile.Controller {
	return reconcile.Controller{
		ID: "nodes.Follower",
		// Certificates are an input so that a renewal triggers a new attempt to connect at once.
		Reads:          []reconcile.Kind{reconcile.Of[unlisted.Report](), reconcile.Of[resources.CertificateSpec]()},
		Writes:         []reconcile.Kind{reconcile.Of[unlisted.ClusterState](), reconcile.Of[resources.ClusterConfigSpec](), reconcile.Of[unlisted.EtcdConnection]()},
		ReadsExternal:  []reconcile.External{reconcile.Disk, reconcile.Peers},
		WritesExternal: []reconcile.External{reconcile.Peers},
		Body: func(ctx context.Context, rt reconcile.Runtime) {
			f := &follower{rt: rt, self: self, members: fromDisk.Members}
			if err := f.publishConfig(ctx, fromDisk.Head); err != nil && ctx.Err() == nil {
				rt.Log.Panic("cannot publish the configuration", zap.Error(err))
			}
			for retry, logged := firstRetry, ""; ctx.Err() == nil; retry = min(2*retry, lastRetry) {
				began := time.Now()
				err := peers.AnyPeer(ctx, f.members, f.follow)
				if clients.Removed(err) {
					lifecycle.Removed()
					return
				}
				if time.Since(began) > lastRetry {
					retry, logged = firstRetry, ""
				}
				if _, certified := reconcile.Get[resources.CertificateSpec](ctx, rt, pki.SkegNode); certified && ctx.Err() == nil && err.Error() != logged {
					logged = err.Error()
					rt.Log.Warn("out of touch with the control plane; will retry", zap.Error(err))
				}
				select {
				case <-ctx.Done():
				case <-rt.EventCh():
				case <-time.After(retry/2 + rand.N(retry)):
				}
			}
		},
	}
}

type follower struct {
	rt      reconcile.Runtime
	self    records.Member
	members map[string]records.Member
}

// follow returns when the stream ends, always with an error.
func (f *follower) follow(ctx context.Context, peer peerpb.PeerServiceClient) error {
	ctx, stop := context.WithCancel(ctx)
	var reporting sync.WaitGroup
	defer reporting.Wait()
	defer stop()
	stream, err := peer.Follow(ctx)
	if err != nil {
		return err
	}
	reporting.Go(func() { f.report(ctx, stream) })
	err = f.listen(ctx, stream)
	ended := unlisted.EtcdConnection{Refused: status.Code(err) == codes.Unauthenticated}
	return errors.Join(err, reconcile.Put(context.WithoutCancel(ctx), f.rt, resources.Current, ended))
}

func (f *follower) report(ctx context.Context, stream peerpb.PeerService_FollowClient) {
	var sent unlisted.Report
	reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
		report, complete := reconcile.Current[unlisted.Report](ctx, rt)
		if !complete || reflect.DeepEqual(report, sent) {
			return 0, nil
		}
		sent = report
		report.Time = time.Now()
		data, err := statedir.Encode(report.Report)
		if err == nil {
			_ = stream.Send(&peerpb.WorkerReport{Report: data}) // if the stream has ended, Recv returns the reason
		}
		return 0, err
	})(ctx, f.rt)
}

func (f *follower) listen(ctx context.Context, stream peerpb.PeerService_FollowClient) error {
	var workerState relay.WorkerState
	for {
		assignment, err := stream.Recv()
		if err != nil {
			return err
		}
		grants, err := statedir.Decode[relay.Grants](assignment.GetGrants())
		if err == nil && (workerState.Head == nil || len(assignment.GetBrief()) > 0) {
			workerState, err = statedir.Decode[relay.WorkerState](assignment.GetBrief())
		}
		if err != nil {
			return fmt.Errorf("reading this worker's assignment: %w", err)
		}
		recorded := f.self
		if address, err := netip.ParseAddr(assignment.GetAddress()); err == nil { // an older daemon sends no address
			recorded.Address = address
		}
		state := workerState.ClusterState(recorded, grants)
		f.members = state.Members
		if err := errors.Join(f.publishConfig(ctx, state.Head), reconcile.Put(ctx, f.rt, resources.Current, unlisted.ClusterState{ClusterState: state}),
			reconcile.Put(ctx, f.rt, resources.Current, unlisted.EtcdConnection{Up: true})); err != nil {
			return err
		}
	}
}

func (f *follower) publishConfig(ctx context.Context, head *records.Revision) error {
	return reconcile.Put(ctx, f.rt, resources.Current, resources.ClusterConfigSpec{Revision: head.Number, Config: head.Config})
}
