package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/app/rehearsal"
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

func TestAHangupInterruptsARehearsal(t *testing.T) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP) // in case the tests run under nohup
	defer signal.Stop(hangups)
	ctx, stop := outliveTerminal(t.Context())
	defer stop()
	self, err := os.FindProcess(os.Getpid())
	require.NoError(t, err)
	require.NoError(t, self.Signal(syscall.SIGHUP))
	assert.Eventually(t, func() bool { return ctx.Err() != nil }, time.Minute, time.Millisecond)
}

func TestAnInterruptedRehearsalSaysThatTheCopyIsGoneOnlyIfItIs(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorContains(t, explainInterruption(ctx, ctx.Err()), "the copy is gone")
	assert.ErrorIs(t, explainInterruption(ctx, errors.Join(ctx.Err(), rehearsal.ErrLeftBehind)), rehearsal.ErrLeftBehind)
}
