package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/skeg-project/skeg/internal/app/local"
	"github.com/skeg-project/skeg/internal/pkg/term"
)

func (a *app) localCommand() *cobra.Command {
	var dir string
	progress := func(line string) { a.screen.Say("%s", line) }

	stop := &cobra.Command{Use: "stop NODE", Short: "Power a node off", Example: "  skegctl local stop n2"}
	a.standalone(stop, func(ctx context.Context, args []string) error {
		if err := local.Stop(ctx, dir, args[0]); err != nil {
			return localError(err)
		}
		return a.out.result(object{"node": args[0], "running": false}, "%s is off.", args[0])
	})

	start := &cobra.Command{Use: "start NODE", Short: "Power a node on, or start its daemon if that has stopped", Example: "  skegctl local start n2"}
	a.standalone(start, func(ctx context.Context, args []string) error {
		if err := local.Start(ctx, dir, args[0], progress); err != nil {
			return localError(err)
		}
		return a.out.result(object{"node": args[0], "running": true}, "%s is on.", args[0])
	})

	down := &cobra.Command{Use: "down", Short: "Power every node off", Example: "  skegctl local down\n  skegctl local down --destroy"}
	destroy := down.Flags().Bool("destroy", false, "delete the cluster and its data too")
	a.standalone(down, func(ctx context.Context, _ []string) error {
		if err := local.Down(ctx, dir, *destroy); err != nil {
			return localError(err)
		}
		sentence := "Nothing is running in %s."
		if *destroy {
			sentence = "No cluster is left in %s."
		}
		return a.out.result(object{"dir": dir, "destroyed": *destroy}, sentence, dir)
	})

	env := &cobra.Command{
		Use: "env", Short: "Print the variables that point skegctl and kubectl at the cluster", Example: `  eval "$(skegctl local env)"`,
	}
	a.standalone(env, func(ctx context.Context, _ []string) error {
		summary, err := local.Describe(ctx, dir)
		if err != nil {
			return localError(err)
		}
		return a.out.result(summaryObject(summary), "%s", strings.Join(exports(summary), "\n"))
	})

	command := group("local", "Run a whole cluster on this machine, which must be Linux", "  skegctl local up --nodes 3\n  skegctl local down",
		a.upCommand(&dir, progress), env, stop, start, down)
	command.PersistentFlags().StringVar(&dir, "dir", local.DefaultDir, "the cluster's `DIRECTORY`")
	return command
}

func (a *app) upCommand(dir *string, progress func(string)) *cobra.Command {
	command := &cobra.Command{
		Use:     "up",
		Short:   "Create, start or grow a cluster, and wait until it is healthy",
		Example: "  skegctl local up\n  skegctl local up --nodes 3 --kubernetes-version 1.33.4 -f cluster.yaml",
	}
	options := local.Options{Stdin: a.stdin, Progress: progress, Render: a.renderFirstRevision}
	flags := command.Flags()
	// This hides the global --nodes, which names nodes.
	flags.IntVarP(&options.Nodes, "nodes", "n", 0, "run `N` nodes (default the current number, or 1)")
	flags.StringVar(&options.KubernetesVersion, "kubernetes-version", "", "the `VERSION` of a new cluster")
	(*inputFile)(&options.File).register(command, "the configuration of a new cluster")
	flags.StringVar(&options.Subnet, "subnet", "", "the first three parts, `A.B.C`, of the nodes' loopback addresses (default "+local.DefaultSubnet+")")
	location := flags.String("from-snapshot", "", "create the cluster from the snapshot in this `FILE` or URL")
	source := backupFlags(command)
	return a.standalone(command, func(ctx context.Context, _ []string) error {
		if flags.Changed("nodes") && options.Nodes < 1 {
			return invalidf("--nodes must be from 1 to %d", local.MaxNodes)
		}
		if *location != "" {
			opened, err := a.openBackup(ctx, *location, source)
			if err != nil {
				return err
			}
			defer opened.Close()
			options.Snapshot = opened
		} else if source.Given() {
			return invalidf("--identity, --ca-file and the --s3 flags apply only to --from-snapshot")
		}
		options.Dir = *dir
		summary, err := local.Up(ctx, options)
		if err != nil {
			return localError(err)
		}
		return a.out.result(summaryObject(summary), "%s", nextSteps(summary, *dir))
	})
}

func localError(err error) error {
	if errors.Is(err, local.ErrInvalid) {
		return invalid(err)
	}
	return err
}

func summaryObject(summary local.Summary) object {
	return object{"kubeconfig": summary.Kubeconfig, "skegconfig": summary.Skegconfig, "kubectl": summary.Kubectl, "nodes": summary.Nodes}
}

// exports returns the lines that point a POSIX shell at a cluster.
func exports(summary local.Summary) []string {
	var path []string
	if self, err := os.Executable(); err == nil {
		path = append(path, filepath.Dir(self))
	}
	if summary.Kubectl != "" {
		path = append(path, filepath.Dir(summary.Kubectl))
	}
	return []string{
		"export KUBECONFIG=" + term.Quote(summary.Kubeconfig),
		"export SKEGCONFIG=" + term.Quote(summary.Skegconfig),
		"export PATH=" + term.Quote(strings.Join(append(path, ""), ":")) + `"$PATH"`,
	}
}

// nextSteps returns commands to paste into a shell.
func nextSteps(summary local.Summary, dir string) string {
	down := "skegctl local down"
	if dir != local.DefaultDir {
		down += " --dir " + term.Quote(dir)
	}
	return fmt.Sprintf(`The cluster is healthy: %s. To use it:

  %s

Then try:

  kubectl get all --all-namespaces
  skegctl dashboard
  skegctl get services
  skegctl patch -p '{scheduler: {extraArgs: {v: 3}}}'
  %s`, strings.Join(summary.Nodes, ", "), strings.Join(exports(summary), "\n  "), down)
}
