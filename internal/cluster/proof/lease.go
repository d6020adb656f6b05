package proof

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/pkg/config"
)

// holder returns the identity in a component's Lease, or "" if it is free or cannot be read.
func (s *server) holder(ctx context.Context, name config.ComponentName) string {
	lease, err := s.Leases.In(namespace).Get(ctx, string(name))
	if err != nil {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// leaseHeld checks the health of a leader-elected component: its Lease must not have expired. A Lease that was freed a moment
// ago passes too.
func (s *server) leaseHeld(ctx context.Context, name config.ComponentName, founded time.Time) error {
	const usualDuration = 15
	lease, err := s.Leases.In(namespace).Get(ctx, string(name))
	if apierrors.IsNotFound(err) {
		return errors.New("no instance has taken the Lease yet")
	} else if err != nil {
		return fmt.Errorf("its Lease cannot be read: %w", err)
	}
	duration := time.Duration(max(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0), usualDuration)) * time.Second
	if renewedWithin(lease, duration) && !restored(lease, founded) {
		return nil
	}
	// Whatever refuses the instances' writes may refuse a dry run too, and its error then says why.
	if err := s.canUpdate(ctx, lease); err != nil {
		return fmt.Errorf("no instance holds the Lease, which cannot be written: %w", err)
	}
	return errors.New("no instance holds the Lease")
}

// leaseUsable checks whether a proof can rely on a component's Lease: it must have been in use lately, and be writable.
func (s *server) leaseUsable(ctx context.Context, name config.ComponentName) error {
	lease, err := s.Leases.In(namespace).Get(ctx, string(name))
	if err != nil {
		return err
	}
	if !renewedWithin(lease, longVacancy) {
		return refusal("no instance has held it for " + longVacancy.String())
	}
	return s.canUpdate(ctx, lease)
}

func renewedWithin(lease *coordinationv1.Lease, period time.Duration) bool {
	return lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < period
}

// restored reports whether a Lease was last renewed before its etcd cluster was founded. Its holder is then gone, however young
// the snapshot is. A founding in the future means only that the clock has been set back.
func restored(lease *coordinationv1.Lease, founded time.Time) bool {
	return lease.Spec.RenewTime.Time.Before(founded) && founded.Before(time.Now())
}

// canUpdate tries a dry run of an update. A conflict passes, because it shows that someone else has just updated the Lease.
func (s *server) canUpdate(ctx context.Context, lease *coordinationv1.Lease) error {
	if _, err := s.Leases.In(namespace).DryRun().Update(ctx, lease); !apierrors.IsConflict(err) {
		return err
	}
	return nil
}

// CheckLease returns nil if an instance of the controller manager or the scheduler renews its Lease. It stores nothing.
// founded is when this node began the epoch, or zero if another node did.
func (p *Prover) CheckLease(ctx context.Context, name config.ComponentName, founded time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return on(p.balanced, func(ctx context.Context, s *server) error { return s.leaseHeld(ctx, name, founded) })(ctx)
}

// LeaseTerm returns the identity under which the node's instance of a pod holds its Lease, or "" if it does not hold it. An
// identity is random and the instance tells only whether it leads, so LeaseTerm asks both the Lease and the instance.
func (p *Prover) LeaseTerm(ctx context.Context, pod *corev1.Pod) string {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	s, err := p.balanced()
	name := config.ComponentName(pod.Name)
	// An instance that leads under another Lease must not cause the default Lease to be freed.
	if err != nil || slices.ContainsFunc(pod.Spec.Containers[0].Args, func(arg string) bool { return strings.HasPrefix(arg, "--leader-elect-resource-name") }) {
		return ""
	}
	// The Lease is read first. If it changes hands before the instance answers, Release finds another holder and does nothing.
	if holder := s.holder(ctx, name); p.clients.Leads(ctx, name, staticpod.OwnAddress(pod, p.node)) {
		return holder
	}
	return ""
}

// Release frees a Lease whose holder has exited, so that the next holder need not wait for it to expire.
func (p *Prover) Release(ctx context.Context, name config.ComponentName, holder string) error {
	return on(p.balanced, func(ctx context.Context, s *server) error {
		leases := s.Leases.In(namespace)
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			lease, err := leases.Get(ctx, string(name))
			if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") != holder {
				return err
			}
			lease.Spec.HolderIdentity = new("")
			_, err = leases.Update(ctx, lease)
			return err
		})
	})(ctx)
}
