package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/pkg/client"
)

// changeOptions are what all commands that change the configuration have in common.
type changeOptions struct {
	dryRun, noWait, skipPreflight bool
	ifRevision                    revisionFlag
	message                       string
	timeout                       durationFlag
	// render names the charts to render even if their inputs are unchanged.
	render []string
	// summary prints a plan in short. exitCode makes a plan that would change something return errWouldChange.
	summary, exitCode bool
	// dir is the directory that add-on paths are relative to.
	dir string
}

func newChangeOptions(command *cobra.Command) *changeOptions {
	o := newOptionsWithoutPreflight(command)
	o.registerPreflight(command)
	return o
}

func newOptionsWithoutPreflight(command *cobra.Command) *changeOptions {
	o := &changeOptions{dir: "."}
	command.Flags().BoolVar(&o.dryRun, "dry-run", false, "print what would happen, and change nothing")
	command.Flags().BoolVar(&o.noWait, "no-wait", false, "return once the change is stored")
	command.Flags().Var(&o.ifRevision, "if-revision", "refuse unless this is the newest revision")
	command.Flags().StringVarP(&o.message, "message", "m", "", "a `NOTE` for the history")
	o.registerTimeout(command)
	return o
}

func (o *changeOptions) registerPreflight(command *cobra.Command) {
	command.Flags().BoolVar(&o.skipPreflight, "skip-preflight", false, "do not ask the target binaries whether they accept the flags and APIs in use")
}

func (o *changeOptions) registerTimeout(command *cobra.Command) {
	command.Flags().Var(&o.timeout, "timeout", "exit 1 after waiting this long; a change that was stored carries on")
}

// limit ends a context when --timeout has passed. It sets no deadline, which a server would report as an unknown outcome.
func (o changeOptions) limit(ctx context.Context) (context.Context, func()) {
	if o.timeout == 0 {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(time.Duration(o.timeout), func() { cancel(timeoutError(o.timeout)) })
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// change sends a change to the Cluster document, follows it, and prints the result.
func (a *app) change(ctx context.Context, request *skegv1.ChangeRequest, options changeOptions) error {
	ctx, stop := options.limit(ctx)
	defer stop()
	request.DryRun, request.SkipPreflight, request.ExpectedRevision = options.dryRun, options.skipPreflight, int64(options.ifRevision)
	request.Message = options.message
	response, err := (&sources{app: a, dir: options.dir, render: options.render}).submit(ctx, request)
	switch {
	case err != nil && ctx.Err() != nil && options.dryRun:
		return errors.New(endOf(ctx, "interrupted"))
	case err != nil && ctx.Err() != nil:
		return errors.New(endOf(ctx, "interrupted") + " before the cluster answered: 'skegctl history' tells whether the change was made")
	case err != nil:
		return err
	}
	result := objectOf(response)
	delete(result, "needs")
	if options.dryRun {
		return a.printPlan(request, response, result, options)
	}
	if options.message != "" && response.GetChanged() {
		a.checkMessage(ctx, response.GetRevision())
	}
	message := describeChange(request, response)
	if options.noWait {
		return a.out.result(result, "%s", message)
	}
	a.screen.Say("%s", message)
	upgrades := request.GetUpgrade() != "" || len(response.GetVersions()) > 0
	// Any node can report the rollout's progress, not only the node that accepted the change.
	last, err := a.follow(client.WithNode(ctx, anyNode),
		&skegv1.AwaitRequest{Revision: response.GetRevision(), Addons: response.GetAddons(), TolerateDownNodes: true, TolerateSoak: !upgrades})
	if err != nil {
		return failed(err)
	}
	if request.GetReboot() != nil {
		requireReboots(last)
	}
	return a.printOutcome(last, object{
		"revision": result["revision"], "changed": result["changed"], "versions": result["versions"], "warnings": result["warnings"],
		"rollout": objectOf(last),
	})
}

// checkMessage warns if a revision has lost its --message, which an older daemon drops.
func (a *app) checkMessage(ctx context.Context, revision int64) {
	if stored, err := a.client.Cluster().GetConfig(ctx, &skegv1.GetConfigRequest{Revision: revision}); err == nil && stored.GetMessage() == "" {
		a.screen.Say("warning: the node that answered runs a skegd that is too old for --message")
	}
}

func describeChange(request *skegv1.ChangeRequest, response *skegv1.ChangeResponse) string {
	switch {
	case !response.GetChanged() && len(response.GetVersions()) > 0:
		return fmt.Sprintf("Kubernetes is already on its way to %s.", strings.Join(response.GetVersions(), ", then "))
	case !response.GetChanged() && request.GetUpgrade() != "":
		return fmt.Sprintf("Revision %d already has Kubernetes %s: there is nothing to do.", response.GetRevision(), request.GetUpgrade())
	case !response.GetChanged():
		return fmt.Sprintf("Nothing changed: the configuration stays at revision %d.", response.GetRevision())
	case len(response.GetVersions()) > 0:
		return fmt.Sprintf("Stored revision %d. Kubernetes moves to %s.", response.GetRevision(), strings.Join(response.GetVersions(), ", then "))
	default:
		return fmt.Sprintf("Stored revision %d.", response.GetRevision())
	}
}

// changeNode sends a change to one node's own document, and prints the result.
func (a *app) changeNode(ctx context.Context, node string, request *skegv1.ChangeNodeRequest, options changeOptions) error {
	if options.ifRevision != 0 {
		return invalidf("--if-revision is for the Cluster document, and this changes only a Node")
	}
	if options.skipPreflight {
		return invalidf("--skip-preflight is for the Cluster document, and this changes only a Node")
	}
	if options.message != "" || len(options.render) > 0 {
		return invalidf("--message and --render are for the Cluster document, and this changes only a Node")
	}
	ctx, stop := options.limit(ctx)
	defer stop()
	request.DryRun, request.NoWait = options.dryRun, options.noWait
	if !options.dryRun && !options.noWait {
		a.screen.Say("Changing %s, and waiting for whatever that restarts.", node)
	}
	response, err := a.client.Cluster().ChangeNode(client.WithNode(ctx, node), request)
	switch {
	case err != nil && ctx.Err() != nil && !options.dryRun:
		return fmt.Errorf("%s: 'skegctl config show --local -n %s' tells whether the change was made", endOf(ctx, "stopped watching"), node)
	case err != nil:
		return fmt.Errorf("%s: %w", node, err)
	}
	result := objectOf(response)
	result["node"] = node
	switch {
	case response.GetFailure() != nil:
		return a.fail(result, fmt.Sprintf("the change failed, and %s is back as it was", node)+describeFailure(response.GetFailure()))
	case !response.GetChanged():
		return a.out.result(result, "Nothing changed on %s.", node)
	case options.dryRun:
		text := fmt.Sprintf("%sNothing was changed on %s.", paragraphs(response.GetDiff(), describeSteps(response.GetSteps())), node)
		if options.summary {
			text = fmt.Sprintf("\nThe Node document of %s changes, with %s.", code(node), count(len(response.GetSteps()), "restart"))
		}
		return cmp.Or(a.out.result(result, "%s", text), options.wouldChange())
	default:
		return a.out.result(result, "Changed %s, with %s.", node, count(len(response.GetSteps()), "restart"))
	}
}

// fail returns the report as an error. With -o json or -o yaml it also prints the result.
func (a *app) fail(result object, report string) error {
	if a.out.structured() {
		return errors.Join(errors.New(report), a.out.emit(result))
	}
	return errors.New(report)
}
