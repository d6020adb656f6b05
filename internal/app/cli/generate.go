package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/skeg-project/skeg/internal/configdoc"
)

func (a *app) genCommand() *cobra.Command {
	const example = "  skegctl gen config prod https://k8s.example.com:6443 > cluster.yaml"
	generate := &cobra.Command{Use: "config NAME ENDPOINT", Short: "Print a commented configuration to start from", Example: example}
	return group("gen", "Generate files", example, a.offline(generate, func(_ context.Context, args []string) error {
		text, err := configdoc.Generate(args[0], args[1])
		if err != nil {
			return invalid(err)
		}
		return a.out.documents(text)
	}))
}
