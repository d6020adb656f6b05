package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

func (a *app) dashboardCommand() *cobra.Command {
	command := &cobra.Command{Use: "dashboard", Short: "Show the cluster live", Example: "  skegctl dashboard"}
	return a.online(command, func(context.Context, []string) error { return errors.ErrUnsupported })
}
