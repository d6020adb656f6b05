package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/pkg/client"
)

func TestAContextIsAddedAtHomeAndFoundBehindTheLocalSkegconfig(t *testing.T) {
	serve(t, &daemon{})
	home := filepath.Join(os.Getenv("HOME"), homeSkegconfig)
	_, stderr := skegctl(t, exitDone, "context", "add", localSkegconfig, "--name", "prod")
	assert.Contains(t, stderr, localSkegconfig+" comes first")
	skegctl(t, exitDone, "context", "add", localSkegconfig, "--name", "staging")
	config, err := client.LoadConfig(home)
	require.NoError(t, err)
	assert.Equal(t, "prod", config.Context, "the first becomes current, and stays so")

	stdout, _ := skegctl(t, exitDone, "context", "list")
	assert.Regexp(t, `\n\* +a .* .skeg/skegconfig\n +prod .*\n +staging .*config\n`, stdout)
	stdout, _ = skegctl(t, exitDone, "context", "list", "--context", "staging", "-o", "json")
	assert.Regexp(t, `"current":true,.*"name":"staging"`, stdout)
	assert.NotContains(t, stdout, "LS0t", "no key or certificate")
	skegctl(t, exitDone, "get", "services", "--context", "staging")
	skegctl(t, exitInvalid, "context", "remove", "a")

	require.NoError(t, os.Remove(localSkegconfig))
	skegctl(t, exitDone, "context", "use", "staging")
	skegctl(t, exitDone, "context", "remove", "staging")
	_, stderr = skegctl(t, exitInvalid, "get", "services")
	assert.Contains(t, stderr, `no current context: choose one of ["prod"]`)
}

func TestTheSkegconfigOfALocalClusterIsNotEdited(t *testing.T) {
	serve(t, &daemon{})
	write(t, ".skeg/local.json", `{"format": 1, "value": {"subnet": "127.0.7"}}`)
	t.Setenv("SKEGCONFIG", localSkegconfig)
	_, stderr := skegctl(t, exitInvalid, "context", "add", localSkegconfig, "--name", "prod")
	assert.Contains(t, stderr, "writes it anew")
}
