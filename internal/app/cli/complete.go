package cli

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/local"
	"github.com/skeg-project/skeg/internal/app/skegconfig"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// completionTimeout is how long shell completion waits for the cluster. Tests raise it.
var completionTimeout = time.Second

// completers returns the completion functions. A key is a placeholder in a usage line, a flag, or the placeholder for a
// flag's value. A key that begins with a command's path applies to that command only. Anything else has no completions.
func (a *app) completers() map[string]cobra.CompletionFunc {
	nodes, revisions, versions := a.completeFromCluster(a.nodeNames), a.completeFromCluster(a.revisions), completeFrom(availableVersions)
	selections := a.completeFromCluster(a.nodesAndSelectors)
	return map[string]cobra.CompletionFunc{
		"FILE": paths, "DIR": paths, "DIRECTORY": paths,

		"TYPE":                  completeFrom(typeNames),
		"inspect TYPE":          a.completeFromCluster(a.drawnTypes),
		"get ID":                a.completeFromCluster(a.resourceIDs),
		"credentials revoke ID": a.completeFromCluster(a.credentialIDs),
		"token revoke ID":       a.completeFromCluster(a.tokenIDs),
		"CONTEXT":               completeFrom(a.contextNames),

		"COMPONENT":      oneOf(component.All...),
		"logs COMPONENT": oneOf(append(slices.Clone(component.All), "skegd", skegv1.AuditLog)...),

		"NODE":                nodes,
		"local stop NODE":     completeFrom(localNodes),
		"local start NODE":    completeFrom(localNodes),
		"--nodes":             severalOf(selections),
		"NODE...":             selections,
		"node drain NODE...":  nodes,
		"node reboot NODE...": nodes,
		"KEYS":                oneOf(rotationScopes...),
		"POOL":                a.completeFromCluster(a.poolNames),
		"token create --uses": oneOf(unlimited),
		"local up --nodes":    cobra.NoFileCompletions,
		"--endpoints":         severalOf(completeFrom(a.endpointNames)),

		"--revision": revisions, "--if-revision": revisions, "rollback --to": revisions,
		"--kubernetes-version": versions, "upgrade --to": versions, "rehearse --to": versions,

		"--output":            oneOf(formatTable, formatYAML, formatJSON),
		"LANGUAGE":            oneOf("mermaid", "dot"),
		"credentials --role":  oneOf(credential.Roles...),
		"token create --role": oneOf(config.RoleControlPlane, config.RoleWorker),
	}
}

// registerCompleters sets the completers for the arguments and flags of command and of all its subcommands.
func registerCompleters(command *cobra.Command, completers map[string]cobra.CompletionFunc) {
	_, path, _ := strings.Cut(command.CommandPath(), " ")
	find := func(words ...string) cobra.CompletionFunc {
		for _, word := range words {
			for _, key := range []string{path + " " + word, word} {
				if complete, ok := completers[key]; ok {
					return complete
				}
			}
		}
		return cobra.NoFileCompletions
	}
	if command.ValidArgsFunction == nil {
		command.ValidArgsFunction = func(command *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
			if words := strings.Fields(command.Use)[1:]; len(args) < len(words) || strings.Contains(command.Use, "...") {
				return find(strings.Trim(words[min(len(args), len(words)-1)], "[]"))(command, args, prefix)
			}
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
	}
	register := func(flag *pflag.Flag) {
		value, _ := pflag.UnquoteUsage(flag)
		_ = command.RegisterFlagCompletionFunc(flag.Name, find("--"+flag.Name, value)) // fails if the flag already has a completer
	}
	command.Flags().VisitAll(register)
	command.PersistentFlags().VisitAll(register)
	for _, child := range command.Commands() {
		registerCompleters(child, completers)
	}
}

// paths leaves completion to the shell, which offers file names.
func paths(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}

// completeFrom offers the words that start with the typed prefix and need no shell quoting. A word may be followed by a
// tab and a description.
func completeFrom(words func(command *cobra.Command, args []string) []string) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		var fitting []cobra.Completion
		for _, offer := range words(command, args) {
			if word, _, _ := strings.Cut(offer, "\t"); strings.HasPrefix(word, prefix) && term.Quote(word) == word && !slices.Contains(fitting, offer) {
				fitting = append(fitting, offer)
			}
		}
		return fitting, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

func oneOf[Word ~string](words ...Word) cobra.CompletionFunc {
	return completeFrom(func(*cobra.Command, []string) (all []string) {
		for _, word := range words {
			all = append(all, string(word))
		}
		return all
	})
}

// completeFromCluster is like completeFrom, for words that come from the cluster. It offers nothing if the cluster does
// not answer in time.
func (a *app) completeFromCluster(words func(ctx context.Context, args []string) []string) cobra.CompletionFunc {
	return completeFrom(func(command *cobra.Command, args []string) []string {
		if a.connect() != nil {
			return nil
		}
		defer a.client.Close()
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		return words(ctx, args)
	})
}

// severalOf completes the last item of a comma-separated list. It leaves out the items that are already in the list.
func severalOf(item cobra.CompletionFunc) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, prefix string) ([]cobra.Completion, cobra.ShellCompDirective) {
		start := strings.LastIndexByte(prefix, ',') + 1
		words, directive := item(command, args, prefix[start:])
		var lists []cobra.Completion
		for _, word := range words {
			if !slices.Contains(strings.Split(prefix[:start], ","), word) {
				lists = append(lists, prefix[:start]+word)
			}
		}
		return lists, directive
	}
}

func typeNames(*cobra.Command, []string) []string {
	var names []string
	for _, definition := range append(resources.Definitions(),
		meta.ResourceDefinitionExtension{}.ResourceDefinition(), meta.NamespaceExtension{}.ResourceDefinition()) {
		names = append(names, plural(definition.Type))
	}
	return slices.Sorted(slices.Values(names))
}

func availableVersions(*cobra.Command, []string) (versions []string) {
	for _, version := range binaries.Available() {
		versions = append(versions, version.String())
	}
	return versions
}

func localNodes(command *cobra.Command, _ []string) []string {
	return local.Nodes(command.Flag("dir").Value.String())
}

func (a *app) contextNames(*cobra.Command, []string) (names []string) {
	paths, _ := a.skegconfigs()
	for _, path := range paths {
		if file, err := skegconfig.Read(path); err == nil {
			names = append(names, file.Names()...)
		}
	}
	return names
}

func (a *app) endpointNames(*cobra.Command, []string) []string {
	chosen, _ := a.chooseContext()
	return chosen.context.Endpoints
}

func (a *app) nodeNames(ctx context.Context, _ []string) (names []string) {
	members, _ := client.List[resources.MemberSpec](ctx, a.client)
	for _, member := range members {
		names = append(names, member.Metadata().ID())
	}
	return names
}

func (a *app) resourceIDs(ctx context.Context, args []string) (ids []string) {
	definition, err := a.findType(ctx, args[0])
	if err != nil {
		return nil
	}
	if a.expandNodesFlag(ctx, anyMember) != nil {
		return nil
	}
	items, _ := a.list(client.WithNode(ctx, a.targets()[0]), definition.DefaultNamespace, definition.Type)
	return idsOf(items)
}

func (a *app) credentialIDs(ctx context.Context, _ []string) (ids []string) {
	response, _ := a.client.Cluster().ListCredentials(ctx, &skegv1.ListCredentialsRequest{})
	for _, c := range response.GetCredentials() {
		if !c.GetRevoked() {
			ids = append(ids, cobra.CompletionWithDesc(c.GetId(), term.Line(fmt.Sprintf("%s, %s", c.GetName(), c.GetRole()))))
		}
	}
	return ids
}

func (a *app) revisions(ctx context.Context, _ []string) (numbers []string) {
	history, _ := a.client.Cluster().History(ctx, &skegv1.HistoryRequest{})
	for _, revision := range history.GetRevisions() {
		numbers = append(numbers, cobra.CompletionWithDesc(strconv.FormatInt(revision.GetNumber(), 10), term.Line(revision.GetNote())))
	}
	return numbers
}
