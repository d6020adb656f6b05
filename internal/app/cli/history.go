package cli

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
)

func (a *app) historyCommand() *cobra.Command {
	command := &cobra.Command{Use: "history", Short: "List who changed what, and when", Example: "  skegctl history\n  skegctl history -o json"}
	return a.clusterWide(command, func(ctx context.Context, _ []string) error {
		history, err := a.client.Cluster().History(ctx, &skegv1.HistoryRequest{})
		if err != nil {
			return err
		}
		list := a.out.list("REVISION", "TIME", "AUTHOR", "CHANGE")
		for _, r := range history.GetRevisions() {
			when := r.GetTime().AsTime()
			list.add(object{"revision": r.GetNumber(), "time": when, "author": r.GetAuthor(), "note": r.GetNote()},
				strconv.FormatInt(r.GetNumber(), 10), when.Format(time.RFC3339), r.GetAuthor(), r.GetNote())
		}
		return list.flush()
	})
}
