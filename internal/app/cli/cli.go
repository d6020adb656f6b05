// Package cli implements skegctl. It reads the operator's files, calls the API, and prints the responses. The cluster
// carries out every change, so interrupting a command does not stop the change.
package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/pkg/client"
)

// Main runs skegctl with the arguments that follow the program's name, and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills the process
	return run(ctx, args, stdin, stdout, stderr)
}

// app is one run of skegctl.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	out            *output
	screen         *term.Screen

	args        []string
	skegconfig  string
	contextName nameFlag
	endpoints   []string
	nodes       []string

	// started is set once the command line has been accepted.
	started bool
	// connect sets client and context. cluster is the context's name, and contextPath the file that it is from.
	client               *client.Client
	context              client.Context
	cluster, contextPath string
}

func newApp(stdin io.Reader, stdout, stderr io.Writer) *app {
	return &app{stdin: stdin, stdout: stdout, stderr: stderr, out: newOutput(stdout), screen: term.NewScreen(stderr)}
}

// Commands returns skegctl's tree of commands, for the manual.
func Commands() *cobra.Command { return newApp(nil, io.Discard, io.Discard).root() }

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	a := newApp(stdin, stdout, stderr)
	a.args = args
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // given nil, cobra reads os.Args
	root.SetOut(term.Safe(stdout))
	root.SetErr(term.Safe(stderr))
	command, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errWouldChange):
		return exitWouldChange
	case !a.started:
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
Exit status: 0 done, 1 failed, 2 invalid input and nothing changed, 3 only with plan --exit-code.`
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetFlagErrorFunc(explainFlagError)
	addVersionFlag(root)

	flags := root.PersistentFlags()
	flags.StringVar(&a.skegconfig, "skegconfig", "", "credentials `FILE` (default $SKEGCONFIG, "+localSkegconfig+", ~/"+homeSkegconfig+" or "+nodeSkegconfig+")")
	flags.Var(&a.contextName, "context", "the skegconfig's `CONTEXT` to use (default its current one)")
	flags.StringSliceVarP(&a.endpoints, "endpoints", "e", nil, "`HOSTS` to connect to, each as host or host:port")
	flags.StringSliceVarP(&a.nodes, "nodes", "n", nil, "`NODES` to ask: names, addresses, pool:NAME or all")
	flags.VarP(&a.out.format, "output", "o", "table, yaml or json")

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, command := range commands {
			command.GroupID = title
		}
		root.AddCommand(commands...)
	}
	section("Start", a.localCommand(), a.genCommand(), a.validateCommand(), a.imagesCommand())
	section("Observe", a.dashboardCommand(), a.getCommand(), a.healthCommand(), a.logsCommand(), a.configCommand(), a.historyCommand(),
		a.certsCommand(), a.inspectCommand(), a.supportCommand(), a.versionCommand())
	section("Change", a.planCommand(), a.rehearseCommand(), a.applyCommand(), a.patchCommand(), a.editCommand(), a.upgradeCommand(),
		a.rolloutCommand(), a.rollbackCommand())
	section("Administer", a.kubeconfigCommand(), a.credentialsCommand(), a.rotateCommand(), a.tokenCommand(), a.nodeCommand(), a.etcdCommand())
	section("Set up", a.contextCommand(), a.completionCommand())
	registerCompleters(root, a.completers())
	root.SetHelpCommandGroupID("Set up")
	adaptHelp(root)
	return root
}
