// Package nodechange changes the Node document of the node that it runs on, as `skegctl patch --local` asks.
//
// Such a change restarts components outside any rollout, but under a rollout's rules. It takes the same claim in etcd,
// passes the same gate in package plan, and is judged by the same probation. The package writes only the Node document
// and the claim. The node's controllers do the restarts.
//
// A request that is wrong in itself fails with an error for which change.Invalid is true. One that cannot be carried out
// now fails with a *BlockedError.
package nodechange

import (
	"context"
	"fmt"
	"sync"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Document is the node's stored Node document. Setting it makes the controllers act on it.
type Document interface {
	Get() statedir.NodeDocument
	Set(text string, node config.Node) error
}

// Status is what the node's controllers know. None of its methods asks etcd.
type Status interface {
	// Connected reports whether the node can reach an etcd that has quorum.
	Connected(context.Context) bool
	CachedState(context.Context) statedir.CachedState
	Service(context.Context, config.ComponentName) resources.ServiceSpec
	// AwaitService returns when the component's service satisfies done, or when the context ends.
	AwaitService(ctx context.Context, name config.ComponentName, done func(resources.ServiceSpec) bool)
	// AwaitProbation returns the component's record once it satisfies done, or a zero record if the context ends first.
	AwaitProbation(ctx context.Context, name config.ComponentName, done func(probation.Record) bool) probation.Record
}

// Changer makes the changes to one node.
type Changer struct {
	// Running ends when the daemon stops. A change that has begun lasts until then, even if its caller leaves.
	Running  context.Context
	Document Document
	Status   Status
	Clients  *clients.Clients
	// Store is nil on a worker.
	Store *store.Store
	// CheckHost fails if this machine lacks the node's secondary address.
	CheckHost func(*config.Node) error
	// Keys returns the keys in force. It is nil on a worker.
	Keys func() pki.Keys

	busy sync.Mutex
}

// Request is a change to the Node document. Either Apply replaces the document, or Patch edits it.
type Request struct {
	Apply, Patch *configdoc.Source
	DryRun       bool
	// NoWait returns as soon as the document is stored.
	NoWait bool
	// Pool, if set, is the pool that a control-plane node has agreed to record for this worker.
	Pool *string
}

// Result is what a change did or, in a dry run, would do.
type Result struct {
	Changed bool
	Diff    string
	// Old and New are the documents that Diff compares.
	Old, New statedir.NodeDocument
	// Steps are the restarts. They are pending unless the call waited for them.
	Steps []resources.Step
	// Failure is set if a component failed its probation, and the change was undone.
	Failure *resources.Failure
}

// BlockedError means that a change cannot be made now, and that nothing was changed.
type BlockedError struct{ Reason string }

func (e *BlockedError) Error() string { return e.Reason }

func block(format string, args ...any) error {
	return &BlockedError{Reason: fmt.Sprintf(format, args...)}
}

func refuse(format string, args ...any) error {
	return &change.Refusal{Reason: fmt.Sprintf(format, args...)}
}

// TryLock allows one disruptive operation on the node at a time. Change takes the lock itself. A restore and a rebuild of
// etcd take it too.
func (c *Changer) TryLock() (unlock func(), err error) {
	if !c.busy.TryLock() {
		return nil, block("another change to %s is still under way", c.Document.Get().Config.Name)
	}
	return c.busy.Unlock, nil
}

// Change checks and stores a new Node document, and waits for the restarts that it causes.
func (c *Changer) Change(ctx context.Context, request Request) (Result, error) {
	unlock, err := c.TryLock()
	if err != nil {
		return Result{}, err
	}
	release := unlock
	defer func() { release() }()

	old := c.Document.Get()
	document, next, err := edit(old, request)
	if err != nil {
		return Result{}, err
	}
	if err := c.check(ctx, document, &old.Config, next); err != nil {
		return Result{}, err
	}
	current := stored(old)
	result := Result{
		Changed: string(document.Text) != old.Text || !configdoc.SameValues(current, document),
		Diff:    configdoc.DiffDocuments(current, document), Steps: restarts(&old.Config, next),
	}
	result.Old, result.New = old, statedir.NodeDocument{Text: string(document.Text), Config: *next}
	if request.DryRun || !result.Changed {
		return result, nil
	}
	unclaim, err := c.claim(ctx, result.Steps)
	if err != nil {
		return Result{}, err
	}
	finish := func() {
		unclaim()
		unlock()
	}
	release = finish
	if err := c.Document.Set(string(document.Text), *next); err != nil {
		return Result{}, err
	}

	// From here on the goroutine owns the lock and the claim, so the change finishes whether or not the caller stays.
	release = func() {}
	outcome := make(chan *resources.Failure, 1)
	go func() {
		failure := c.await(old, next, result.Steps)
		finish()
		outcome <- failure
	}()
	if request.NoWait {
		return result, nil
	}
	select {
	case <-ctx.Done():
		return Result{}, ctx.Err()
	case result.Failure = <-outcome:
	}
	markSteps(result.Steps, result.Failure)
	return result, c.Running.Err()
}

// markSteps records how far a change came. The steps after a failed one stay pending: nothing waited for their outcome.
func markSteps(steps []resources.Step, failure *resources.Failure) {
	for i, step := range steps {
		if failure != nil && failure.Component == step.Component {
			steps[i].State = resources.StepFailed
			return
		}
		steps[i].State = resources.StepDone
	}
}
