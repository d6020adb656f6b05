// Package proof checks that a component really works, which its readiness endpoint does not show. etcd must commit a write. An
// API server must serve the cluster's own data and admit writes. The controller manager and the scheduler must act on a canary
// object.
//
// The package writes to etcd and Kubernetes only during a step or a soak, and deletes the objects that it has created.
package proof

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	checkTimeout = 5 * time.Second
	pollInterval = 100 * time.Millisecond
	// A proof fails when a check has been refused for refusalTimeout, or has failed in another way for errorTimeout. The second
	// is longer, because a cluster that is merely busy also returns errors and timeouts.
	refusalTimeout = 5 * time.Second
	errorTimeout   = time.Minute
)

// Prover proves the components of one control-plane node.
type Prover struct {
	clients *clients.Clients
	node    *config.Node
	// id is the node's member ID. It keeps this node's objects apart from those of other nodes.
	id string
	// own connects to the node's API server, and balanced to any API server that is ready. Both connect on first use, because
	// most daemons need neither for weeks.
	own, balanced func() (*server, error)
	// serverAt returns the like for the API server at a URL.
	serverAt func(host string) func() (*server, error)
}

// New returns the Prover of the node with this member ID. It sends no request.
func New(clients *clients.Clients, node *config.Node, memberID string) *Prover {
	var known sync.Map
	at := func(host string) func() (*server, error) {
		connect, _ := known.LoadOrStore(host, sync.OnceValues(func() (*server, error) { return newServer(clients.Kubernetes(), host) }))
		return connect.(func() (*server, error))
	}
	return &Prover{clients, node, memberID, at(staticpod.APIServerPort.URL(node.Address)), at(clients.Kubernetes().Host), at}
}

// Baseline runs a component's checks before its current instance is replaced. Prove excuses the checks that already fail here.
func (p *Prover) Baseline(ctx context.Context, current probation.Instance) (baseline probation.Baseline) {
	var checks []check
	switch current.Settings.Component {
	case config.ComponentEtcd:
		checks = p.etcdChecks(&baseline.Voters)
	case config.ComponentAPIServer:
		checks = p.serverChecks(p.balanced, &baseline.UID)
	default:
		checks = p.electedChecks(current.Settings.Component, mayIgnoreCanaries(current))
	}
	for _, failure := range run(ctx, checks) {
		baseline.Flaws = append(baseline.Flaws, failure.Flaw)
	}
	return baseline
}

// Prove returns nil once a component has shown that it works, and an error once it is clear that it does not.
func (p *Prover) Prove(ctx context.Context, name config.ComponentName, baseline probation.Baseline) (err error) {
	switch name {
	case config.ComponentEtcd:
		_, err = retryChecks(ctx, p.etcdChecks(&baseline.Voters), baseline)
	case config.ComponentAPIServer:
		_, err = retryChecks(ctx, p.serverChecks(p.own, &baseline.UID), baseline)
	default:
		err = p.proveElected(ctx, name, baseline)
	}
	return err
}

// check is one part of a proof.
type check struct {
	name probation.Check
	// what completes the message "it is ready, but cannot …".
	what string
	do   func(context.Context) error
}

// failure is a failed check, with its error.
type failure struct {
	probation.Flaw
	err error
}

// refusal is a wrong answer that asking again will not change.
type refusal string

func (r refusal) Error() string { return string(r) }

func refused(err error) bool {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code := int(status.Status().Code)
		return code/100 == 4 && !slices.Contains([]int{http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests}, code)
	}
	_, wrong := errors.AsType[refusal](err)
	return wrong || errors.Is(err, rpctypes.ErrNoSpace) || errors.Is(err, rpctypes.ErrRequestTooLarge) || errors.Is(err, rpctypes.ErrTooManyOps)
}

// run tries each check once, all at the same time.
func run(ctx context.Context, checks []check) []failure {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	failures := make([]failure, len(checks))
	var running sync.WaitGroup
	for i, c := range checks {
		running.Go(func() {
			if err := c.do(ctx); err != nil {
				failures[i] = failure{probation.Flaw{Check: c.name, Refused: refused(err)}, fmt.Errorf("it is ready, but cannot %s: %w", c.what, err)}
			}
		})
	}
	running.Wait()
	return slices.DeleteFunc(failures, func(f failure) bool { return f.err == nil })
}

// retryChecks repeats each check until it passes, or fails in the same way as in the baseline. It returns the checks of the
// second kind as excused. No check is excused until some check has had an answer, because the whole cluster may have been
// unreachable both times.
func retryChecks(ctx context.Context, checks []check, baseline probation.Baseline) (excused []probation.Check, _ error) {
	const immediate, sliding = true, true
	began, answered := time.Now(), false
	refusedSince := map[probation.Check]time.Time{}
	err := wait.Backoff{Duration: pollInterval}.DelayFunc().Until(ctx, immediate, sliding, func(ctx context.Context) (bool, error) {
		failures := run(ctx, checks)
		answered = answered || len(failures) < len(checks) || slices.ContainsFunc(failures, func(f failure) bool { return f.Refused })
		failures = slices.DeleteFunc(failures, func(f failure) bool {
			known := answered && slices.Contains(baseline.Flaws, f.Flaw)
			if known {
				excused = append(excused, f.Check)
			}
			return known
		})
		if len(failures) == 0 {
			return true, ctx.Err()
		}
		for _, f := range failures {
			if !f.Refused {
				delete(refusedSince, f.Check)
			} else if refusedSince[f.Check].IsZero() {
				refusedSince[f.Check] = time.Now()
			}
			if time.Since(began) > errorTimeout || (f.Refused && time.Since(refusedSince[f.Check]) > refusalTimeout) {
				return false, f.err
			}
		}
		checks = slices.DeleteFunc(checks, func(c check) bool {
			return !slices.ContainsFunc(failures, func(f failure) bool { return f.Check == c.name })
		})
		return false, nil
	})
	if err != nil {
		return nil, err
	}
	return excused, nil
}
