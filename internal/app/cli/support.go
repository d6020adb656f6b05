package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

func (a *app) supportCommand() *cobra.Command {
	command := &cobra.Command{Use: "support FILE", Short: "Write an archive of resources and logs", Example: "  skegctl support support.tar.gz"}
	return a.online(command, func(context.Context, []string) error { return errors.ErrUnsupported })
}
