package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pkg/flagcheck"
	"github.com/skeg-project/skeg/internal/testing/apitest"
	"github.com/skeg-project/skeg/pkg/client"
)

func TestNoCommandDropsTheFirstValueOfAFlag(t *testing.T) {
	t.Chdir(t.TempDir())
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		for _, child := range command.Commands() {
			visit(child)
		}
		command.LocalNonPersistentFlags().VisitAll(func(flag *pflag.Flag) {
			if _, list := flag.Value.(pflag.SliceValue); list || !command.HasParent() {
				return
			}
			err := flagcheck.RefuseRepeats(command, []string{"--" + flag.Name + "=1", "--" + flag.Name + "=2"})
			assert.ErrorContains(t, err, "takes one value", "%s --%s", command.CommandPath(), flag.Name)
		})
	}
	visit(Commands())

	_, stderr := skegctl(t, exitInvalid, "apply", "-f", "a.yaml", "--file=b.yaml")
	assert.Contains(t, stderr, `--file takes one value, and was given "a.yaml" and "b.yaml"`)
}

// globalFlagUse says which global flags each command honours and which it refuses. A command has a row for each of its modes.
var globalFlagUse = []struct{ line, honours, refuses string }{
	{"get services", "-n -e -o --context", ""},
	{"health", "-n -e -o --context", ""},
	{"logs etcd", "-n -e -o --context", ""},
	{"config show", "-n -e -o --context", ""},
	{"config show --local", "-n -e -o --context", ""},
	{"history", "-n -e -o --context", ""},
	{"certs", "-n -e -o --context", ""},
	{"inspect", "-n -e -o --context", ""},
	{"support s.tar.gz", "-n -e -o --context", ""},
	{"version", "-n -e -o --context", ""},
	{"images", "-n -e -o --context", ""},
	{"kubeconfig", "-n -e -o --context", ""},
	{"credentials --role reader", "-n -e -o --context", ""},
	{"credentials list", "-n -e -o --context", ""},
	{"credentials revoke ID", "-n -e -o --context", ""},
	{"token create --role worker", "-n -e -o --context", ""},
	{"token list", "-n -e -o --context", ""},
	{"token revoke ID", "-n -e -o --context", ""},
	{"rollout status", "-n -e -o --context", ""},
	{"rollout pause", "-n -e -o --context", ""},
	{"rollout resume", "-n -e -o --context", ""},
	{"rollout proceed", "-n -e -o --context", ""},
	{"node list", "-n -e -o --context", ""},
	{"node set-pool w1 --pool a", "-n -e -o --context", ""},
	{"node addresses", "-n -e -o --context", ""},
	{"node wait n1", "-n -e -o --context", ""},
	{"node cordon n1", "-n -e -o --context", ""},
	{"node uncordon n1", "-n -e -o --context", ""},
	{"node drain n1", "-n -e -o --context", ""},
	{"node remove n1", "-n -e -o --context", ""},
	{"etcd members", "-n -e -o --context", ""},
	{"etcd snapshot s.tar", "-n -e -o --context", ""},
	{"etcd restore s.tar", "-n -e -o --context", ""},
	{"patch --local -p {}", "-n -e -o --context", ""},
	{"plan -f -", "-e -o --context", "-n"},
	{"apply -f -", "-e -o --context", "-n"},
	{"patch -p {}", "-e -o --context", "-n"},
	{"edit", "-e -o --context", "-n"},
	{"upgrade --to 1.34.3", "-e -o --context", "-n"},
	{"rehearse", "-e -o --context", "-n"},
	{"rollback", "-e -o --context", "-n"},
	{"rollout abort", "-e -o --context", "-n"},
	{"rollout rewrite", "-e -o --context", "-n"},
	{"rollout restart etcd", "-e -o --context", "-n"},
	{"rotate all", "-e -o --context", "-n"},
	{"node reboot n1", "-e -o --context", "-n"},
	{"etcd rebuild n1", "-e -o --context", "-n"},
	{"dashboard", "-n -e --context", "-o"},
	{"credentials --role reader --state-dir none", "-e -o", "-n --context"},
	{"context list", "-o --context", "-n -e"},
	{"local up --nodes 0", "-n -o", "-e --context"},
	{"rehearse --snapshot s.tar", "-o", "-n -e --context"},
	{"etcd verify s.tar", "-o", "-n -e --context"},
	{"validate -f -", "-o", "-n -e --context"},
	{"images -f -", "-o", "-n -e --context"},
	{"gen config a https://a.example.com", "-o", "-n -e --context"},
	{"etcd backups .", "-o", "-n -e --context"},
	{"context use a", "-o", "-n -e --context"},
	{"context add -", "-o", "-n -e --context"},
	{"context remove a", "-o", "-n -e --context"},
	{"local env", "-o", "-n -e --context"},
	{"local stop n1", "-o", "-n -e --context"},
	{"local start n1", "-o", "-n -e --context"},
	{"local down", "-o", "-n -e --context"},
	{"--version", "", "-n -e -o --context"},
	{"completion bash", "", "-n -e -o --context"},
	{"completion zsh", "", "-n -e -o --context"},
	{"completion fish", "", "-n -e -o --context"},
	{"completion powershell", "", "-n -e -o --context"},
}

func TestEveryCommandIsClassifiedForEachGlobalFlag(t *testing.T) {
	root := Commands()
	var globals []string
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "skegconfig" { // every command accepts it, as it does $SKEGCONFIG
			globals = append(globals, "-"+cmp.Or(flag.Shorthand, "-"+flag.Name))
		}
	})
	classified := map[*cobra.Command]bool{}
	for _, use := range globalFlagUse {
		command, _, err := root.Find(strings.Fields(use.line))
		require.NoError(t, err, use.line)
		classified[command] = true
		assert.ElementsMatch(t, globals, strings.Fields(use.honours+" "+use.refuses), use.line)
	}
	var visit func(*cobra.Command)
	visit = func(command *cobra.Command) {
		onlyHelps := command.Name() == "help" || command.HasSubCommands() && command.Args(command, []string{"x"}) == nil
		assert.True(t, classified[command] || onlyHelps, "add %q to globalFlagUse", command.CommandPath())
		for _, child := range command.Commands() {
			visit(child)
		}
	}
	visit(root)
}

func TestAGlobalFlagIsRefusedWhereItWouldBeIgnored(t *testing.T) {
	d := &daemon{}
	values := map[string]string{"-n": "n2", "-e": serve(t, d).Address, "-o": "json", "--context": "a"}
	for _, use := range globalFlagUse {
		for _, flag := range strings.Fields(use.refuses) {
			stdout, stderr := skegctl(t, exitInvalid, append(strings.Fields(use.line), flag, values[flag])...)
			assert.Regexp(t, "does not take|without -n|leave out --nodes|has no json form", stderr, "%s %s", use.line, flag)
			assert.Empty(t, stdout, "%s %s", use.line, flag)
		}
		// The two exceptions read the context too, but can do without one.
		if strings.Contains(use.honours, "--context") && !slices.Contains([]string{"version", "context list"}, use.line) {
			_, stderr := skegctl(t, exitInvalid, append(strings.Fields(use.line), "--context", "missing")...)
			assert.Contains(t, stderr, `has no context "missing"`, use.line)
		}
	}
	assert.Nil(t, d.change)
	assert.Empty(t, d.nodes)
}

func TestSkipPreflightIsRefusedWhereNoPreflightRuns(t *testing.T) {
	d := &daemon{}
	serve(t, d)
	write(t, "n1.yaml", n1Document)
	for _, line := range []string{"patch --local -n n1 -p {}", "rollout abort", "apply -f n1.yaml", "plan -f n1.yaml"} {
		_, stderr := skegctl(t, exitInvalid, append(strings.Fields(line), "--skip-preflight")...)
		assert.Contains(t, stderr, "--skip-preflight", line)
	}
	assert.Nil(t, d.change)
	assert.Empty(t, d.nodes)

	write(t, "both.yaml", clusterText+"---\n"+n1Document)
	skegctl(t, exitDone, "apply", "-f", "both.yaml", "--skip-preflight")
	assert.True(t, d.change.GetSkipPreflight())
	assert.Equal(t, []string{"n1"}, d.nodes)
}

const n1Document = "apiVersion: skeg.dev/v1\nkind: Node\nname: n1\n"

// forwardingDaemon answers as the node that a call is for. The address of n1 is 192.0.2.1.
type forwardingDaemon struct{ *daemon }

func (forwardingDaemon) Version(ctx context.Context, _ *skegv1.VersionRequest) (*skegv1.VersionResponse, error) {
	return &skegv1.VersionResponse{Node: strings.Replace(apitest.Target(ctx), "192.0.2.1", "n1", 1)}, nil
}

// serveWith is like serve, with one node that runs a service of the test's choice.
func serveWith(t *testing.T, service skegv1.ClusterServiceServer) {
	cluster := apitest.NewCluster(t)
	n1 := cluster.Add("n1", service)
	text, err := client.Config{Context: "a", Contexts: map[string]client.Context{"a": cluster.Context(time.Now(), n1.Address)}}.Marshal()
	require.NoError(t, err)
	t.Chdir(t.TempDir())
	t.Setenv("SKEGCONFIG", "skegconfig")
	write(t, "skegconfig", string(text))
}

func TestANodeDocumentIsNotAppliedIfNodesNamesAnotherNode(t *testing.T) {
	d := &daemon{}
	serveWith(t, forwardingDaemon{d})
	write(t, "n1.yaml", n1Document)
	for _, nodes := range []string{"n2", "n1,n2"} {
		_, stderr := skegctl(t, exitInvalid, "apply", "-f", "n1.yaml", "-n", nodes)
		assert.Contains(t, stderr, "the Node document is for n1, and -n names n2")
	}
	assert.Empty(t, d.nodes)

	skegctl(t, exitDone, "apply", "-f", "n1.yaml", "-n", "n1")
	skegctl(t, exitDone, "apply", "-f", "n1.yaml", "-n", "192.0.2.1")
	assert.Equal(t, []string{"n1", "n1"}, d.nodes)
}
