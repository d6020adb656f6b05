package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/configdoc"
	"github.com/skeg-project/skeg/internal/textfile"
	"github.com/skeg-project/skeg/pkg/client"
)

func (a *app) planCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "plan",
		Short:   "Show the diff, the restarts and the object changes that applying a file would cause",
		Example: "  skegctl plan -f cluster.yaml",
	}
	var file inputFile
	file.require(command, "the configuration")
	options := changeOptions{dryRun: true}
	options.registerPreflight(command)
	return a.clusterWide(command, func(ctx context.Context, _ []string) error { return a.apply(ctx, file, options) })
}

func (a *app) applyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "apply",
		Short: "Replace the configuration, and wait until the cluster has converged",
		Long: `Replace the configuration, and wait until the cluster has converged.

Add-on files are read relative to the file. A Node document in it goes to the node that it names.`,
		Example: "  skegctl apply -f cluster.yaml\n  skegctl apply -f cluster.yaml --if-revision 7 --no-wait",
	}
	var file inputFile
	file.require(command, "the configuration")
	options := newChangeOptions(command)
	return a.clusterWide(command, func(ctx context.Context, _ []string) error { return a.apply(ctx, file, *options) })
}

func (a *app) apply(ctx context.Context, file inputFile, options changeOptions) error {
	documents, err := a.readDocuments(ctx, file)
	if err != nil {
		return err
	}
	node, err := a.addressee(documents)
	if err != nil {
		return err
	}
	if documents.Cluster == nil {
		return a.changeNode(ctx, node, applyNode(*documents.Node), options)
	}
	if node != anyNode && !options.dryRun {
		// Bad input is to change nothing, so the node has its say first.
		trial := applyNode(*documents.Node)
		trial.DryRun = true
		if _, err := a.client.Cluster().ChangeNode(client.WithNode(ctx, node), trial); err != nil {
			return fmt.Errorf("check the Node document with %s: %w", node, err)
		}
	}
	options.dir = file.dir()
	if err := a.change(ctx, applyCluster(*documents.Cluster), options); err != nil || node == anyNode {
		return err
	}
	options.ifRevision = 0
	if err = a.changeNode(ctx, node, applyNode(*documents.Node), options); options.dryRun {
		return err
	}
	return failed(err)
}

// addressee returns the node for a file's Node document, or anyNode if there is none to send.
func (a *app) addressee(documents configdoc.File) (string, error) {
	if documents.Node == nil {
		return anyNode, nil
	}
	node, err := configdoc.ParseNode(*documents.Node)
	switch {
	case err != nil:
		return anyNode, err
	case node.Name != "":
		return node.Name, nil
	case node.Address.IsValid():
		return node.Address.String(), nil
	case documents.Cluster == nil:
		return anyNode, invalidf("%s: its only document is a Node that names no node: set \"name\"", documents.Node.Name)
	default:
		a.screen.Say("%s: the Node document names no node, so it is skipped", documents.Node.Name)
		return anyNode, nil
	}
}

func applyCluster(source configdoc.Source) *skegv1.ChangeRequest {
	return &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Apply{Apply: document(source)}}
}

func applyNode(source configdoc.Source) *skegv1.ChangeNodeRequest {
	return &skegv1.ChangeNodeRequest{Change: &skegv1.ChangeNodeRequest_Apply{Apply: document(source)}}
}

func (a *app) patchCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "patch",
		Short: "Change part of the configuration, and wait until the cluster has converged",
		Long: `Change part of the configuration, and wait until the cluster has converged.

A patch is YAML or JSON. A mapping is merged: lists of named things merge by name, and
'$patch: delete' removes. A list is an RFC 6902 patch. Comments and order are kept.`,
		Example: `  skegctl patch -p '{scheduler: {extraArgs: {v: 3}}}'
  skegctl patch -p '{addons: [{name: cni, files: [flannel.yml]}]}' --dry-run
  skegctl patch --local -n n2 -p '{overrides: {etcd: {extraArgs: {log-level: debug}}}}'`,
	}
	var file inputFile
	file.register(command, "the patch")
	inline := command.Flags().StringP("patch", "p", "", "the `PATCH` itself")
	command.MarkFlagsOneRequired("patch", "file")
	command.MarkFlagsMutuallyExclusive("patch", "file")
	local := command.Flags().Bool("local", false, "patch the Node document of each node that -n names, in turn; needs no etcd")
	options := newChangeOptions(command)
	return a.online(command, func(ctx context.Context, _ []string) (err error) {
		patch := configdoc.Source{Name: "patch"}
		if command.Flags().Changed("file") {
			patch, err = a.read(ctx, file)
		} else if patch.Text, err = textfile.Normalize([]byte(*inline)); err != nil {
			err = invalidf("patch: %w", err)
		}
		if err != nil {
			return err
		}
		if *local {
			return a.patchNodes(ctx, patch, *options)
		}
		if ctx, err = a.through(ctx); err != nil {
			return err
		}
		options.dir = file.dir()
		return a.change(ctx, &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Patch{Patch: document(patch)}}, *options)
	})
}

func (a *app) patchNodes(ctx context.Context, patch configdoc.Source, options changeOptions) error {
	nodes, err := a.nodesToChange(ctx)
	if err != nil {
		return err
	}
	if len(nodes) > 1 && options.noWait {
		return invalidf("--no-wait would restart components on %d nodes at once: leave it out, or patch one node", len(nodes))
	}
	for i, node := range nodes {
		request := &skegv1.ChangeNodeRequest{Change: &skegv1.ChangeNodeRequest_Patch{Patch: document(patch)}}
		if err := a.changeNode(ctx, node, request, options); err != nil {
			if i > 0 {
				return failed(err)
			}
			return err
		}
	}
	return nil
}
