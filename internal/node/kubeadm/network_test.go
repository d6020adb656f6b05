package kubeadm

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSubnetsAreReadAsKubernetesReadsThem(t *testing.T) {
	for list, want := range map[string]string{
		"":                           "[]",
		"10.96.0.1/12, fd00::1/108":  "[10.96.0.0/12 fd00::/108]",
		"10.096.0.0/12,fd00::/108":   "[10.96.0.0/12 fd00::/108]",
		"::ffff:10.96.0.0/108":       "[10.96.0.0/12]",
		"10.0.0.0/8,10.1.0.0/8,junk": "[10.0.0.0/8]",
	} {
		assert.Equal(t, want, fmt.Sprint(Subnets(list)), list)
	}
}
