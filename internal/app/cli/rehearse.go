package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/rehearsal"
	"github.com/skeg-project/skeg/internal/etcd/backup"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/internal/pkg/chunks"
	"github.com/skeg-project/skeg/internal/pkg/seal"
	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/internal/pkg/yamlstream"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
)

const sealHelp = `The copy can reach nothing, and is deleted afterwards. It needs Linux, skegd and user namespaces, and no root.`

// rehearsalOptions are what rehearse, upgrade --rehearse and etcd verify have in common.
type rehearsalOptions struct {
	*changeOptions
	// request is nil if nothing is to be changed.
	request   *skegv1.ChangeRequest
	nodeFiles []string
	// location is empty for a fresh snapshot of the cluster.
	location string
	source   *backup.Options
}

func newRehearsalOptions(command *cobra.Command, change *changeOptions) *rehearsalOptions {
	o := &rehearsalOptions{changeOptions: change}
	command.Flags().StringArrayVar(&o.nodeFiles, "node-file", nil,
		"give the sealed copy this machine's `FILE`, at the same path, for a flag that names it; repeat the flag for several")
	return o
}

func (a *app) rehearseCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rehearse",
		Short: "Try a change on a sealed copy of the cluster",
		Long: `Try a change on a sealed copy of the cluster.

A fresh snapshot is restored on this machine, and the change is made there with the real binaries and proofs. Every stored
object is read before and after. Without -f or --to, the copy is only started and read. The cluster itself is not changed.
` + sealHelp + "\n\nWith --snapshot, no cluster is needed.\n" + backupHelp,
		Example: "  skegctl rehearse --to 1.34.3\n  skegctl rehearse -f cluster.yaml\n  skegctl rehearse --to 1.34.3 --snapshot backup.tar -o json",
	}
	flags := command.Flags()
	var file configFile
	file.register(command, "the configuration to try")
	var to versionFlag
	flags.Var(&to, "to", "the Kubernetes `VERSION` to try an upgrade to")
	o := newRehearsalOptions(command, &changeOptions{dir: "."})
	flags.StringVar(&o.location, "snapshot", "", "start from the backup in this `FILE` or URL, and not from the cluster")
	o.source = backupFlags(command)
	o.registerPreflight(command)
	flags.Var(&o.timeout, "timeout", "give up after this long")
	return a.offline(command, func(ctx context.Context, _ []string) (err error) {
		if err := checkRehearseFlags(command, o); err != nil {
			return err
		}
		if o.location == "" {
			if err := a.connect(); err != nil {
				return err
			}
			defer a.client.Close()
		}
		var hasNode bool
		if flags.Changed("to") {
			o.request = &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Upgrade{Upgrade: to.String()}}
		} else if flags.Changed("file") {
			documents, err := a.readConfig(ctx, file)
			if err != nil {
				return err
			}
			if documents.Cluster == nil {
				return invalidf("%s has no Cluster document, and a Node document cannot be rehearsed", file.name())
			}
			o.request, o.dir, hasNode = applyCluster(*documents.Cluster), file.dir(), documents.Node != nil
		}
		ctx, stop := o.limit(ctx)
		defer stop()
		report, err := a.rehearse(ctx, o)
		if err != nil {
			return err
		}
		if hasNode {
			report.NotRehearsed.Add(sealed.CodeNodes, "the Node document in "+file.name(), "the copy has a node of its own")
		}
		return a.printReport(report, describeRehearsal(report, o.request != nil), errRehearsalFailed)
	})
}

func checkRehearseFlags(command *cobra.Command, o *rehearsalOptions) error {
	given := command.Flags().Changed
	switch {
	case given("file") && given("to"):
		return invalidf("give only one of --file FILE and --to VERSION")
	case given("overlay") && !given("file"):
		return invalidf("--overlay needs -f")
	case o.skipPreflight && !given("file") && !given("to"):
		return invalidf("--skip-preflight needs -f or --to")
	case o.location != "":
		return refuseGlobals(command, "rehearse --snapshot", "nodes", "endpoints", "context")
	case given("snapshot"):
		return invalidf("--snapshot is empty")
	case o.source.Given():
		return invalidf("--identity, --ca-file and the --s3 flags apply only to --snapshot")
	default:
		return refuseGlobals(command, "rehearse", "nodes")
	}
}

func (a *app) verifyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "verify FILE",
		Short: "Boot a backup in a sealed copy, and read every object; needs no cluster",
		Long: "Boot a backup in a sealed copy, and read every stored object, Secrets included. It needs no cluster.\n" +
			sealHelp + "\n\n" + backupHelp,
		Example: "  skegctl etcd verify backup.tar\n  skegctl etcd verify s3://backups/prod --identity backup.key",
	}
	o := newRehearsalOptions(command, &changeOptions{})
	o.source = backupFlags(command)
	command.Flags().Var(&o.timeout, "timeout", "give up after this long")
	return a.standalone(command, func(ctx context.Context, args []string) error {
		ctx, stop := o.limit(ctx)
		defer stop()
		o.location = args[0]
		report, err := a.rehearse(ctx, o)
		if err != nil {
			return err
		}
		keepStorageOmissions(report)
		return a.printReport(report, describeVerification(report), errors.New("the backup failed verification"))
	})
}

// rehearseFirst returns nil if a change may go on. It binds the change to the revision that was rehearsed.
func (a *app) rehearseFirst(ctx context.Context, o *rehearsalOptions) error {
	report, err := a.rehearse(ctx, o)
	if err != nil {
		return err
	}
	if !report.Passed {
		return a.printReport(report, describeRehearsal(report, true), errRehearsalFailed)
	}
	a.screen.Say("%s\n", describeRehearsal(report, true))
	return nil
}

// rehearse runs a rehearsal. If that starts from the cluster, it sets o.ifRevision to the cluster's revision.
func (a *app) rehearse(ctx context.Context, o *rehearsalOptions) (_ *rehearsal.Report, err error) {
	ctx, stop := outliveTerminal(ctx)
	defer stop()
	defer func() { err = explainInterruption(ctx, err) }()
	options := rehearsal.Options{Snapshot: a.streamSnapshot, Progress: func(line string) { a.screen.Say("%s", line) }}
	if options.NodeFiles, err = checkNodeFiles(o.nodeFiles); err != nil {
		return nil, err
	}
	if err := seal.Supported(); err != nil {
		return nil, err
	}
	var plan *skegv1.ChangeResponse
	if o.location != "" {
		opened, err := a.openBackup(ctx, o.location, o.source)
		if err != nil {
			return nil, err
		}
		defer opened.Close()
		options.Snapshot = func(_ context.Context, to io.Writer) error { return copyBackup(opened, to) }
	} else if o.request != nil {
		// Only the cluster knows its nodes and its clients, so preflight runs there.
		request := proto.CloneOf(o.request)
		request.DryRun, request.SkipPreflight, request.ExpectedRevision = true, o.skipPreflight, int64(o.ifRevision)
		if plan, err = (&sources{app: a, dir: o.dir}).submit(ctx, request); err != nil {
			return nil, err
		}
		o.ifRevision = revisionFlag(plan.GetRevision())
	}
	if o.request != nil {
		options.Change = a.changeInCopy(o, plan)
	}
	report, err := rehearsal.Run(ctx, options)
	if errors.Is(err, rehearsal.ErrInvalid) {
		return nil, invalid(err)
	} else if err != nil {
		return nil, err
	}
	// The cluster has shown the add-ons' objects to the webhooks, which the copy could not.
	if n := failures(plan); n > 0 && report.Passed {
		report.Passed, report.Failures = false, []rehearsal.Failure{{
			Stage: rehearsal.StageAddons, Subject: "add-ons", Reason: fmt.Sprintf("the cluster itself would refuse %s: see 'skegctl plan'", count(n, "object")),
		}}
	}
	return report, nil
}

// outliveTerminal keeps a closed terminal or pipe from killing skegctl while a copy, which holds the cluster's keys, is on disk.
// A hangup ends the context instead, unless nohup has been used.
func outliveTerminal(ctx context.Context) (_ context.Context, stop func()) {
	stopHangups := func() {}
	if !signal.Ignored(syscall.SIGHUP) {
		ctx, stopHangups = signal.NotifyContext(ctx, syscall.SIGHUP)
	}
	// SIGPIPE must not end the context, because any broken connection raises it too.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	return ctx, func() {
		signal.Stop(brokenPipes)
		stopHangups()
	}
}

// explainInterruption replaces the error of a rehearsal whose context has ended, unless the copy could not be deleted.
func explainInterruption(ctx context.Context, err error) error {
	if err == nil || ctx.Err() == nil || errors.Is(err, rehearsal.ErrLeftBehind) {
		return err
	}
	return errors.New(endOf(ctx, "interrupted") + ": the copy is gone, and the cluster was not changed")
}

// changeInCopy returns the change as `apply` or `upgrade` would make it. plan is the cluster's dry run, or nil.
func (a *app) changeInCopy(o *rehearsalOptions, plan *skegv1.ChangeResponse) *rehearsal.Change {
	change := &rehearsal.Change{
		Target: targetOf(o.request), Etcd: etcdTargetOf(o.request),
		Submit: func(ctx context.Context, api *client.Client) (*skegv1.ChangeResponse, error) {
			inCopy, request := &app{client: api, screen: a.screen}, proto.CloneOf(o.request)
			if request.SkipPreflight = o.skipPreflight; plan != nil {
				request.SkipPreflight, inCopy.screen = true, term.NewScreen(io.Discard) // the dry run has printed the warnings
			}
			return (&sources{app: inCopy, dir: o.dir}).submit(ctx, request)
		},
		Follow: func(ctx context.Context, api *client.Client, request *skegv1.AwaitRequest) (*skegv1.Progress, error) {
			return (&app{client: api, screen: a.screen}).follow(ctx, request)
		},
	}
	for _, text := range plan.GetVersions() {
		if version, err := config.ParseVersion(text); err == nil {
			change.Route = append(change.Route, version)
		}
	}
	return change
}

// targetOf returns the Kubernetes version that a request names, or zero. The server reports what is wrong with a document.
func targetOf(request *skegv1.ChangeRequest) config.Version {
	var document struct {
		Kubernetes struct{ Version string }
	}
	document.Kubernetes.Version = request.GetUpgrade()
	_ = yaml.Unmarshal(yamlstream.FixForParser(request.GetApply().GetText()), &document)
	version, _ := config.ParseVersion(document.Kubernetes.Version)
	return version
}

// etcdTargetOf returns the etcd.version of a request's document, or nil if the request has no document.
func etcdTargetOf(request *skegv1.ChangeRequest) *config.Version {
	if request.GetApply() == nil {
		return nil
	}
	var document struct {
		Etcd struct{ Version string }
	}
	_ = yaml.Unmarshal(yamlstream.FixForParser(request.GetApply().GetText()), &document)
	version, _ := config.ParseVersion(document.Etcd.Version)
	return &version
}

// checkNodeFiles returns the absolute paths.
func checkNodeFiles(paths []string) (absolute []string, _ error) {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err == nil && !info.Mode().IsRegular() {
			err = fmt.Errorf("%s is not a regular file", path)
		}
		if err == nil {
			path, err = filepath.Abs(path)
		}
		if err != nil {
			return nil, invalidf("--node-file: %w", err)
		}
		absolute = append(absolute, path)
	}
	return absolute, nil
}

func (a *app) streamSnapshot(ctx context.Context, to io.Writer) error {
	a.screen.Say("Taking a snapshot.")
	stream, err := a.client.Cluster().Snapshot(ctx, &skegv1.SnapshotRequest{})
	if err == nil {
		_, err = io.Copy(to, &chunks.Reader{From: stream})
	}
	if err != nil {
		return fmt.Errorf("take a snapshot: %w", err)
	}
	return nil
}

func copyBackup(from *backup.Backup, to io.Writer) error {
	archive, err := from.Open()
	if err != nil {
		return err
	}
	defer archive.Close()
	_, err = io.Copy(to, archive)
	return err
}
