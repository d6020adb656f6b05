package configdoc_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/model/configdoc"
)

const oneCheck = "rollout:\n  checks:\n  - {name: first, objects: {apiVersion: v1, kind: Secret, selector: 'a in (b),!c'}, each: 'object.data.key != \"hunter2\"'}\n"

func TestABadCheckIsRefusedAtItsLine(t *testing.T) {
	const nodes, invalid = "name: b, objects: {apiVersion: v1, kind: Node}, ", "each: is not a valid CEL condition: "
	for fields, want := range map[string]string{
		"objects: {apiVersion: v1, kind: Node}":                 "name: is required",
		"name: first, objects: {apiVersion: v1, kind: Node}":    `name: a second check has the name "first"`,
		"name: My check, objects: {apiVersion: v1, kind: Node}": `name: "My check" is not a check's name`,
		"name: b": "objects.kind: is required",
		"name: b, objects: {apiVersion: apps, kind: Deployment}":           `objects.apiVersion: "apps" is not an API version`,
		"name: b, objects: {apiVersion: ../v1, kind: Pod}":                 `objects.apiVersion: "../v1" is not an API version`,
		"name: b, objects: {apiVersion: v1, kind: pods/log}":               `objects.kind: "pods/log" is not a kind`,
		"name: b, objects: {apiVersion: v1, kind: Pod, namespace: a/b}":    `objects.namespace: "a/b" is not the name of a namespace`,
		"name: b, objects: {apiVersion: v1, kind: Pod, selector: 'a b c'}": `objects.selector: "a b c" is not a label selector`,
		nodes + "timeout: -1s":                                                        "timeout: must not be negative",
		nodes + "each: 'object.a =='":                                                 invalid + "Syntax error",
		nodes + "each: 'self.a == 1'":                                                 invalid + "undeclared reference to 'self'",
		nodes + "each: 'size(object)'":                                                invalid + "its result is of the type int",
		nodes + "each: object.status.phase":                                           invalid + "its result may be of any type",
		nodes + `each: 'object.a.matches("(")'`:                                       invalid + "invalid matches argument",
		nodes + "each: " + strings.Repeat("true && ", 300) + "true":                   invalid + "it is longer than the limit of 2048 bytes",
		nodes + "each: " + strings.Repeat("(", 40) + "true" + strings.Repeat(")", 40): invalid + "expression recursion limit exceeded",
	} {
		_, err := configdoc.ParseCluster(doc(fleet + oneCheck + "  - {" + fields + "}\n"))
		require.ErrorContains(t, err, ":9: rollout.checks[1]."+want)
		assert.NotContains(t, err.Error(), "checks[0]")
	}
	_, err := configdoc.ParseCluster(doc(fleet + oneCheck + strings.Repeat("  - {name: b}\n", configdoc.MaxChecks)))
	assert.ErrorContains(t, err, "rollout.checks: has more than the limit of 32 checks")
}

func TestAChecksExpressionIsMasked(t *testing.T) {
	cluster, err := configdoc.ParseCluster(doc(fleet + oneCheck))
	require.NoError(t, err)
	assert.NotContains(t, configdoc.MaskCluster(*cluster).Rollout.Checks.Items()[0].Each, "hunter2")
	assert.Contains(t, cluster.Rollout.Checks.Items()[0].Each, "hunter2")
	masked := string(configdoc.Mask([]byte(fleet + oneCheck)))
	assert.Contains(t, masked, "Secret")
	assert.NotContains(t, masked, "hunter2")
}
