package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/binaries"
)

func benchRehearse(ctx context.Context, o *options) (table, error) {
	releases := versions.CondaForgeReleases()
	from, to := releases[len(releases)-2], releases[len(releases)-1]
	for _, version := range releases[len(releases)-2:] {
		if _, err := binaries.Dir(ctx, version, func(line string) { log.Print(line) }); err != nil {
			return table{}, err
		}
	}
	dir, err := os.MkdirTemp("", "skeg-bench-")
	if err != nil {
		return table{}, err
	}
	defer os.RemoveAll(dir)
	snapshot := filepath.Join(dir, "snapshot.tar")
	if err := o.withCluster(ctx, 1, fmt.Sprintf("kubernetes: {version: %s}", from), func(c *cluster) error {
		return c.skegctl(ctx, "etcd", "snapshot", snapshot)
	}); err != nil {
		return table{}, err
	}

	var rehearsed, byHand samples
	runs := o.runsOr(slowRuns)
	if err := alternate(ctx, runs, func() error {
		defer rehearsed.since(time.Now())
		return execute(ctx, filepath.Join(o.bin, "skegctl"), "rehearse", "--snapshot", snapshot, "--to", to.String())
	}, func() error {
		return o.withEmptyCluster(ctx, func(c *cluster) error {
			defer byHand.since(time.Now())
			if err := c.up(ctx, 1, "--from-snapshot", snapshot); err != nil {
				return err
			}
			return c.skegctl(ctx, "upgrade", "--to", to.String())
		})
	}); err != nil {
		return table{}, err
	}
	return table{
		rows: []row{within("`skegctl rehearse --snapshot --to`", rehearsed.median(), byHand.median(), 1.5)},
		note: fmt.Sprintf("The median of %d runs, from %s to %s, on the snapshot of a new cluster with default settings. The peer is `skegctl local up --from-snapshot` "+
			"and then `skegctl upgrade`. Only the rehearsal's time includes reading every object twice, and deleting the copy.", runs, from, to),
	}, nil
}
