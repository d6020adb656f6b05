package binaries

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// condaTimeout bounds one run of micromamba.
	condaTimeout = 30 * time.Minute
	// quotedLines is how much of micromamba's output an error repeats.
	quotedLines = 5
)

// micromamba is the path of the program that installs conda-forge's builds.
// They find their libraries relative to themselves, so the prefix may be renamed afterwards.
type micromamba string

func (m micromamba) fetch(ctx context.Context, version config.Version, prefix string, progress Progress) error {
	progress.report(fmt.Sprintf("fetching Kubernetes %s from conda-forge", version))
	ctx, cancel := context.WithTimeout(ctx, condaTimeout)
	defer cancel()

	cmd := exec.CommandContext(ctx, string(m), "create", "--yes", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge",
		"kubernetes-server=="+version.String(), "kubernetes-client=="+version.String())
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		lines := strings.Split(strings.TrimSpace(string(output)), "\n")
		return fmt.Errorf("micromamba: %w:\n%s\nchoose a version that `micromamba search -c conda-forge kubernetes-server` lists, "+
			"or set %s to a directory that holds %s/bin",
			err, strings.Join(lines[max(0, len(lines)-quotedLines):], "\n"), Env, version)
	}
	return nil
}
