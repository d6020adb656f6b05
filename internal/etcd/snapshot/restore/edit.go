package restore

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.uber.org/zap"

	"github.com/skeg-project/skeg/internal/etcd/snapshot"
)

// edit runs the data in dir as an etcd that only this process can reach, and calls o.Edit.
func edit(ctx context.Context, dir string, info snapshot.Info, o Options) error {
	peerURL, err := url.Parse(o.PeerURL)
	if err != nil {
		return err
	}
	cfg := embed.NewConfig()
	cfg.Name, cfg.Dir = o.Name, dir
	cfg.InitialCluster, cfg.InitialClusterToken = o.Name+"="+o.PeerURL, o.ClusterToken
	cfg.AdvertisePeerUrls = []url.URL{*peerURL}
	cfg.ListenPeerUrls, cfg.ListenClientUrls, cfg.AdvertiseClientUrls = nil, nil, nil
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	// Disable the quota: the database may be larger than etcd's default allows.
	cfg.QuotaBackendBytes = -1
	// An edit may write many values again at once, and the old cluster may have allowed larger ones than etcd's default.
	cfg.MaxRequestBytes = 1 << 30

	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return fmt.Errorf("start etcd: %w", err)
	}
	defer etcd.Close()
	select {
	case <-etcd.Server.ReadyNotify():
	case <-etcd.Server.StopNotify():
		return errors.New("etcd stopped while starting")
	case <-ctx.Done():
		return ctx.Err()
	}
	client := v3client.New(etcd.Server)
	defer client.Close()
	// The old members' alarms would refuse every write. An empty AlarmMember stands for all of them.
	if _, err := client.AlarmDisarm(ctx, &clientv3.AlarmMember{}); err != nil {
		return fmt.Errorf("lift the old cluster's alarms: %w", err)
	}
	return o.Edit(ctx, client, info)
}
