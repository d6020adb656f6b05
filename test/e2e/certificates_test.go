//go:build long

package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/skeg-project/skeg/pkg/resources"
)

func TestLongCertificatesRenewThemselves(t *testing.T) {
	const renewals = 3
	c := up(t, 3, header+brisk+"certificates: {lifetime: 2m}\n")
	c.joinWorker(0, w5, strings.TrimSpace(c.ctl("token", "create", "--role", "worker")), "")
	c.runWorker(w5)
	c.healthy()
	everyNode := []string{"n1", "n2", "n3", w5}
	expiry := func(node string) time.Time { return get[resources.CertificateSpec](c, "-n", node)["skeg/node"].Expires }

	assert.Empty(t, c.restarted(everyNode, func() {
		c.seamless(func() {
			for range renewals {
				before := expiry("n3")
				c.eventually(func() bool {
					time.Sleep(time.Second) // each look starts a process, and this wait is long
					return expiry("n3").After(before)
				}, "a renewal")
				c.healthy()
			}
		})
	}))

	last := slices.MaxFunc([]time.Time{expiry("n3"), expiry(w5)}, time.Time.Compare)
	c.stop("n3")
	c.end(c.daemonPID(w5), syscall.SIGKILL)
	c.eventually(func() bool { return time.Now().After(last) }, "the expiry of their certificates")
	c.start("n3")
	c.runWorker(w5)
	c.healthy()
	assert.True(t, expiry(w5).After(time.Now()))
}
