package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
)

func (a *app) inspectCommand() *cobra.Command {
	command := &cobra.Command{Use: "inspect", Short: "Draw the controllers and their resources", Example: "  skegctl inspect"}
	return a.online(command, func(context.Context, []string) error { return errors.ErrUnsupported })
}
