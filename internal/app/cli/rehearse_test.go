package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestARehearsalRefusesBadInputBeforeItBegins(t *testing.T) {
	d := &daemon{}
	serve(t, d)
	write(t, "n1.yaml", n1Document)
	for line, cause := range map[string]string{
		"rehearse -f n1.yaml --to 1.34.3":         "only one of",
		"rehearse -f n1.yaml":                     "has no Cluster document",
		"rehearse --overlay n1.yaml":              "--overlay needs -f",
		"rehearse --skip-preflight":               "needs -f or --to",
		"rehearse --identity n1.yaml":             "only to --snapshot",
		"rehearse --snapshot=":                    "is empty",
		"rehearse --node-file .":                  "not a regular file",
		"etcd verify n1.yaml":                     "not a usable snapshot",
		"upgrade --to 1.34.3 --node-file n1.yaml": "needs --rehearse",
	} {
		_, stderr := skegctl(t, exitInvalid, strings.Fields(line)...)
		assert.Contains(t, stderr, cause, line)
	}
	assert.Nil(t, d.change)
}
