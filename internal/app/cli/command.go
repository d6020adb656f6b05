package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/skeg-project/skeg/internal/pkg/flagcheck"
)

// group returns a command that only holds subcommands. By default, cobra would exit 0 for a misspelt subcommand.
func group(name, short, example string, commands ...*cobra.Command) *cobra.Command {
	command := &cobra.Command{
		Use: name, Short: short, Example: example, Args: cobra.ArbitraryArgs,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 0 {
				return command.Help()
			}
			return unknownCommand(command, args[0])
		},
	}
	command.AddCommand(commands...)
	return command
}

// unknownCommand returns an error with a suggestion: a command of the same name one level down, such as "local up", or
// else a command with a similar spelling.
func unknownCommand(parent *cobra.Command, name string) error {
	parent.SuggestionsMinimumDistance = 2
	var near []string
	for _, child := range parent.Commands() {
		if slices.ContainsFunc(child.Commands(), func(c *cobra.Command) bool { return c.Name() == name }) {
			near = append(near, strconv.Quote(child.Name()+" "+name))
		}
	}
	if alike := parent.SuggestionsFor(name); len(near) == 0 && len(alike) > 0 {
		near = append(near, strconv.Quote(alike[0]))
	}
	if len(near) == 0 {
		return fmt.Errorf("unknown command %q", name)
	}
	return fmt.Errorf("unknown command %q: did you mean %s?", name, strings.Join(near, " or "))
}

// adaptHelp gives cobra's help command an example, and has it refuse a topic that does not exist.
func adaptHelp(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Use, help.Short, help.Long, help.Example = "help [COMMAND]", "Explain a command", "", "  skegctl help rollout status"
	help.Args = func(_ *cobra.Command, args []string) error {
		if topic, rest, _ := root.Find(args); len(rest) > 0 && topic.HasSubCommands() {
			return unknownCommand(topic, rest[0])
		}
		return nil
	}
}

// explainFlagError keeps the names of Go's functions out of a message.
func explainFlagError(_ *cobra.Command, err error) error {
	bad, ok := errors.AsType[*pflag.InvalidValueError](err)
	if ok && errors.Is(err, strconv.ErrSyntax) && strings.HasPrefix(bad.GetFlag().Value.Type(), "int") {
		return fmt.Errorf("--%s takes a whole number, not %q", bad.GetFlag().Name, bad.GetValue())
	}
	return err
}

// action is the work of a command.
type action func(ctx context.Context, args []string) error

// offline sets do as the action of a command, without connecting to a cluster. Arguments are checked against the
// command's usage line.
func (a *app) offline(command *cobra.Command, do action) *cobra.Command {
	command.Args = argumentsOf(command.Use)
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := flagcheck.RefuseRepeats(command, a.args); err != nil {
			return err
		}
		a.started = true
		return do(command.Context(), args)
	}
	return command
}

// online is like offline, but sets up a.client first, and replaces the selectors in -n with the names of their nodes.
func (a *app) online(command *cobra.Command, do action) *cobra.Command {
	return a.connected(command, func(ctx context.Context, args []string) error {
		if err := a.expandNodesFlag(ctx, anyMember); err != nil {
			return err
		}
		return do(ctx, args)
	})
}

// connected is like online, but leaves -n as it was typed.
func (a *app) connected(command *cobra.Command, do action) *cobra.Command {
	return a.offline(command, func(ctx context.Context, args []string) error {
		if err := a.connect(); err != nil {
			return err
		}
		defer a.client.Close()
		if err := do(ctx, args); err != nil {
			return err
		}
		a.forgetRetiredCA(ctx)
		return nil
	})
}

// clusterWide is like online, for a command that any single node can serve for the whole cluster.
func (a *app) clusterWide(command *cobra.Command, do action) *cobra.Command {
	return a.online(command, func(ctx context.Context, args []string) error {
		ctx, err := a.routeToNode(ctx)
		if err != nil {
			return err
		}
		return do(ctx, args)
	})
}

// argumentsOf checks arguments against a usage line such as "get TYPE [ID]". A last name with "..." can be repeated.
func argumentsOf(usage string) cobra.PositionalArgs {
	names := strings.Fields(usage)[1:]
	repeats := strings.Contains(usage, "...")
	return func(command *cobra.Command, args []string) error {
		switch {
		case len(args) > 0 && command.HasSubCommands():
			return unknownCommand(command, args[0])
		case len(args) > len(names) && !repeats:
			err := fmt.Errorf("unexpected argument %q", args[len(names)])
			if command.PreRunE != nil {
				err = errors.Join(err, command.PreRunE(command, args)) // the argument may be the value of a missing flag
			}
			return err
		case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
			return fmt.Errorf("missing %s", strings.TrimSuffix(names[len(args)], "..."))
		}
		for i, arg := range args {
			if arg == "" {
				return fmt.Errorf("%s is empty", strings.Trim(names[min(i, len(names)-1)], "."))
			}
		}
		return nil
	}
}

// requireOneOf refuses a command line that does not have exactly one of these flags. Cobra's own check has a confusing
// message about flag groups, and stops shell completion from offering anything else.
func requireOneOf(command *cobra.Command, names ...string) {
	command.PreRunE = func(command *cobra.Command, _ []string) error {
		var wanted []string
		given := 0
		for _, name := range names {
			value, _ := pflag.UnquoteUsage(command.Flag(name))
			if wanted = append(wanted, "--"+name+" "+value); command.Flag(name).Changed {
				given++
			}
		}
		switch given {
		case 0:
			return fmt.Errorf("missing %s", strings.Join(wanted, " or "))
		case 1:
			return nil
		default:
			return fmt.Errorf("give only one of %s", strings.Join(wanted, " and "))
		}
	}
}
