package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// rolesAndRevocation needs three healthy nodes, and changes no configuration.
func rolesAndRevocation(t *testing.T, c cluster) {
	path := c.write("reader.skegconfig", c.ctl("credentials", "--role", "reader", "--name", "viewer", "--ttl", "1h"))
	reader := func(endpoint string, args ...string) []string {
		return append(args, "--skegconfig", path, "-e", c.address(endpoint))
	}
	assert.Contains(t, c.ctl(reader("n1", "config", "show")...), "masked")
	assert.Contains(t, c.ctl(reader("n1", "certs", "-n", "n2,n3")...), "CN=viewer")
	assert.Contains(t, c.refused(1, reader("n1", "get", "secrets", "-n", "n2")...), "role reader")
	assert.Contains(t, c.refused(1, reader("n1", "rollout", "pause")...), "role reader")

	type entry struct{ Name, Via, Subject, Outcome string }
	assert.Contains(t, jsonLines[entry](c, c.ctl("logs", "audit", "-n", "n2", "-o", "json")), entry{"viewer", "n1", "Secrets.skeg.dev", "PermissionDenied"})

	var id string
	for _, listed := range jsonLines[struct{ ID, Name string }](c, c.ctl("credentials", "list", "-o", "json")) {
		if listed.Name == "viewer" {
			id = listed.ID
		}
	}
	require.NotEmpty(t, id)
	watch := c.background(reader("n2", "get", "services", "--watch", "-n", "n3")...)
	c.awaitOutput(watch, "etcd")
	c.ctl("credentials", "revoke", id)
	assert.Contains(t, c.expect(1, watch).output(), "revoked")
	for _, node := range []string{"n1", "n2", "n3"} {
		c.eventually(func() bool { return c.try(reader(node, "history")...).code == 1 }, "%s refuses the revoked credential", node)
	}
}
