// Package cli is skegctl. It reads the operator's files, calls the API, and prints what comes back.
// It drives no change itself: the cluster does that, so stopping a command stops only the watching.
package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/skeg-project/skeg/internal/term"
	"github.com/skeg-project/skeg/pkg/client"
)

// Main runs skegctl with the arguments that follow the program's name, and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills
	return run(ctx, args, stdin, stdout, stderr)
}

// app is one run of skegctl.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	out            *output
	screen         *term.Screen

	skegconfig string
	endpoints  []string
	nodes      []string

	// begun is set once the command line has been accepted.
	begun bool
	// client, context and the context's name are set by connect.
	client  *client.Client
	context client.Context
	cluster string
}

func newApp(stdin io.Reader, stdout, stderr io.Writer) *app {
	return &app{stdin: stdin, stdout: stdout, stderr: stderr, out: newOutput(stdout), screen: term.NewScreen(stderr)}
}

// Commands returns skegctl's tree of commands, for the manual.
func Commands() *cobra.Command { return newApp(nil, io.Discard, io.Discard).root() }

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := newApp(stdin, stdout, stderr)
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // given nil, cobra reads os.Args
	root.SetOut(term.Safe(stdout))
	root.SetErr(term.Safe(stderr))
	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitDone
	case !a.begun:
		a.screen.Say("error: %s\nSee '%s --help'.", strings.TrimSpace(err.Error()), command.CommandPath())
		return exitInvalid
	default:
		a.screen.Keep()
		a.screen.Say("error: %s", explain(ctx, err))
		return exitStatus(err)
	}
}

func (a *app) root() *cobra.Command {
	root := group("skegctl", "Inspect and change a skeg cluster",
		"  skegctl local up\n  skegctl get services\n  skegctl patch -p '{scheduler: {extraArgs: {v: 3}}}'")
	root.Long = root.Short + `.

Data goes to stdout; progress and errors go to stderr.
Exit status: 0 done, 1 failed, 2 invalid input and nothing changed.`
	root.SilenceErrors, root.SilenceUsage = true, true

	flags := root.PersistentFlags()
	flags.StringVar(&a.skegconfig, "skegconfig", "", "credentials `FILE` (default $SKEGCONFIG, "+localSkegconfig+", ~/"+homeSkegconfig+" or "+nodeSkegconfig+")")
	flags.StringSliceVarP(&a.endpoints, "endpoints", "e", nil, "daemons to connect to, as host or host:port")
	flags.StringSliceVarP(&a.nodes, "nodes", "n", nil, "nodes to ask, by name or address")
	flags.VarP(&a.out.format, "output", "o", "table, yaml or json")

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Start", a.localCommand(), a.genCommand(), a.validateCommand())
	section("Observe", a.dashboardCommand(), a.getCommand(), a.healthCommand(), a.logsCommand(), a.configCommand(), a.historyCommand(),
		a.certsCommand(), a.inspectCommand(), a.supportCommand(), a.versionCommand())
	section("Change", a.planCommand(), a.applyCommand(), a.patchCommand(), a.editCommand(), a.upgradeCommand(),
		a.rolloutCommand(), a.rollbackCommand())
	section("Administer", a.kubeconfigCommand(), a.credentialsCommand(), a.tokenCommand(), a.nodeCommand(), a.etcdCommand())
	return root
}

// group returns a command that only holds others. Left alone, cobra answers a misspelt one with exit status 0.
func group(name, short, example string, commands ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use: name, Short: short, Example: example, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return command.Help()
			}
			if near := command.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q: did you mean %q?", args[0], near[0])
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
	}
	command.AddCommand(commands...)
	return command
}

// action is the work of a command.
type action func(ctx context.Context, args []string) error

// offline makes do the work of a command that needs no cluster. Its usage line says which arguments it takes.
func (a *app) offline(command *cobra.Command, do action) *cobra.Command {
	command.Args = argumentsOf(command.Use)
	command.RunE = func(command *cobra.Command, args []string) error {
		a.begun = true
		return do(command.Context(), args)
	}
	return command
}

// online is offline for a command that needs a.client.
func (a *app) online(command *cobra.Command, do action) *cobra.Command {
	return a.offline(command, func(ctx context.Context, args []string) error {
		if err := a.connect(); err != nil {
			return err
		}
		defer a.client.Close()
		return do(ctx, args)
	})
}

// clusterWide is online for a command that any one node can serve for the whole cluster.
func (a *app) clusterWide(command *cobra.Command, do action) *cobra.Command {
	return a.online(command, func(ctx context.Context, args []string) error {
		ctx, err := a.through(ctx)
		if err != nil {
			return err
		}
		return do(ctx, args)
	})
}

// argumentsOf checks arguments against a usage line such as "get TYPE [ID]".
func argumentsOf(usage string) cobra.PositionalArgs {
	names := strings.Fields(usage)[1:]
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) > len(names):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
			return fmt.Errorf("missing %s", names[len(args)])
		}
		for i, arg := range args {
			if arg == "" {
				return fmt.Errorf("%s is empty", names[i])
			}
		}
		return nil
	}
}
