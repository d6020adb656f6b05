package cli

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/pkg/resources"
)

func (d *daemon) History(context.Context, *skegv1.HistoryRequest) (*skegv1.HistoryResponse, error) {
	return &skegv1.HistoryResponse{Revisions: []*skegv1.Revision{{Number: 9, Note: "a\n\x1b[2Jb"}, {Number: 10, Note: "patch"}}}, nil
}

// offered returns the completions for the end of the line, or "FILES" if the shell should offer file names.
func offered(t *testing.T, line string) string {
	stdout, stderr := skegctl(t, exitDone, append([]string{cobra.ShellCompNoDescRequestCmd}, strings.Split(line, " ")...)...)
	assert.Regexp(t, `^Completion ended with directive: .*\n$`, stderr, line)
	words := strings.Fields(stdout)
	if words[len(words)-1] == ":0" {
		return "FILES"
	}
	return strings.Join(words[:len(words)-1], " ")
}

func setCompletionTimeout(t *testing.T, timeout time.Duration) {
	before := completionTimeout
	completionTimeout = timeout
	t.Cleanup(func() { completionTimeout = before })
}

func TestCompletionKnowsWhatTheClusterHas(t *testing.T) {
	setCompletionTimeout(t, time.Minute)
	n1 := serve(t, &daemon{})
	for _, name := range []string{"n1", "n2", "w1", "$(reboot)", "w\x1b[2J"} {
		n1.Put(resources.New(name, resources.MemberSpec{}))
	}
	for line, want := range map[string]string{
		"get SVC ": "etcd", "get services -n n2 ": "etcd kube-scheduler", "get services etcd ": "", "get nothing ": "",
		"health -n ": "all n1 n2 w1", "health --nodes=w": "w1", "health -n n2,n": "n2,n1", "node drain n": "n1 n2",
		"rollback --to ": "9 10", "config show --revision 1": "10", "patch --if-revision ": "9 10",
		"health --context ": "a", "context use ": "a", "health -e ": n1.Address,
	} {
		assert.Equal(t, want, offered(t, line), line)
	}
	stdout, _ := skegctl(t, exitDone, cobra.ShellCompRequestCmd, "rollback", "--to", "9")
	assert.Contains(t, stdout, "9\ta \\u001b[2Jb\n")
}

func TestCompletionNeedsNoClusterForWhatIsFixed(t *testing.T) {
	t.Setenv("SKEGCONFIG", "none")
	for line, want := range map[string]string{
		"get se": "secrets services", "get re": "resourcedefinitions", "rollout restart kube-s": "kube-scheduler", "rollout restart a": "",
		"logs a": "audit", "logs sk": "skegd", "version -o ": "table yaml json", "credentials --role ": "backup reader planner operator admin",
		"token create --role ": "controlplane worker", "apply -f ": "FILES", "etcd snapshot ": "FILES", "local down --dir ": "FILES",
		"health --skegconfig ": "FILES", "health ": "", "kubeconfig --ttl ": "", "local up --nodes ": "", "local stop ": "", "node drain ": "",
	} {
		assert.Equal(t, want, offered(t, line), line)
	}
}

func TestCompletionGivesUpOnAClusterThatSaysNothing(t *testing.T) {
	setCompletionTimeout(t, time.Millisecond)
	serve(t, &daemon{})
	mute, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer mute.Close()
	assert.Empty(t, offered(t, "-e "+mute.Addr().String()+" node drain "))
}

func TestEveryCompleterForOneCommandNamesAWordOfIt(t *testing.T) {
	root := Commands()
	for key := range new(app).completers() {
		words := strings.Fields(key)
		if path, word := words[:len(words)-1], words[len(words)-1]; len(path) > 0 {
			command, rest, err := root.Find(path)
			require.NoError(t, err)
			assert.Empty(t, rest, key)
			assert.True(t, command.Flag(strings.TrimPrefix(word, "--")) != nil || strings.Contains(command.Use, word), key)
		}
	}
}
