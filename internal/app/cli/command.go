// Package cli is skegctl. It reads the operator's files, calls the API, and prints what comes back.
// It drives no change itself: the cluster does that, so stopping a command stops only the watching.
package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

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

// requireOneOf refuses a command line that has none of these flags. Cobra's own check speaks of groups, and stops the
// shell from offering anything else.
func requireOneOf(command *cobra.Command, names ...string) {
	command.PreRunE = func(command *cobra.Command, _ []string) error {
		var wanted []string
		for _, name := range names {
			flag := command.Flag(name)
			if flag.Changed {
				return nil
			}
			value, _ := pflag.UnquoteUsage(flag)
			wanted = append(wanted, "--"+name+" "+value)
		}
		return fmt.Errorf("missing %s", strings.Join(wanted, " or "))
	}
}
