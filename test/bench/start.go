package main

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/skeg-project/skeg/pkg/config"
)

// timeUp runs `skegctl local up` while observe polls what it starts, and records when the command returns.
func (o *options) timeUp(ctx context.Context, nodes int, returned *samples, observe func(context.Context, site, time.Time) error) error {
	return o.withEmptyCluster(ctx, func(c *cluster) error {
		group, ctx := errgroup.WithContext(ctx)
		began := time.Now()
		group.Go(func() error {
			defer returned.since(began)
			return c.up(ctx, nodes)
		})
		group.Go(func() error { return observe(ctx, c.site, began) })
		return group.Wait()
	})
}

func benchStart(ctx context.Context, o *options) (table, error) {
	if _, err := findHAProxy(); err != nil {
		return table{}, err
	}
	var ready, balanced, healthy, returned, bareReady, bareBalanced samples
	observe := func(ctx context.Context, s site, began time.Time) error {
		if err := s.first().awaitReady(ctx, config.ComponentAPIServer); err != nil {
			return err
		}
		ready.since(began)
		if err := s.awaitFront(ctx); err != nil {
			return err
		}
		balanced.since(began)
		defer healthy.since(began)
		return s.awaitHealthy(ctx, 1)
	}
	startBare := func(ctx context.Context, b *bare) error {
		began := time.Now()
		if err := b.startAPIServers(ctx, b.nodes(1)); err != nil {
			return err
		}
		if err := b.first().awaitReady(ctx, config.ComponentAPIServer); err != nil {
			return err
		}
		bareReady.since(began)
		defer bareBalanced.since(began)
		return b.startFront(ctx, b.nodes(1))
	}
	err := alternate(ctx, o.runsOr(startRuns),
		func() error { return o.timeUp(ctx, 1, &returned, observe) },
		func() error { return o.withBare(ctx, startBare) })
	if err != nil {
		return table{}, err
	}
	return table{
		rows: []row{
			within("The API server is ready", ready.median(), bareReady.median(), 1.15),
			within("It is ready through the balancer", balanced.median(), bareBalanced.median(), 1.15),
			within("All four components are healthy", healthy.median(), bareBalanced.median(), 1.5),
			against("`skegctl local up` returns", returned.median(), bareBalanced.median()),
		},
		note: "The peer's etcd has no TLS, and it runs no controller manager or scheduler.",
	}, nil
}
