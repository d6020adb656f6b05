package cli

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/pkg/client"
)

// maxLogLine is where a longer line is broken.
const maxLogLine = 1 << 20

func (a *app) logsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "logs COMPONENT",
		Short:   "Print a component's log, or the audit log, from one node or many",
		Example: "  skegctl logs kube-apiserver --tail 20\n  skegctl logs etcd --follow -n n1,n2,n3\n  skegctl logs audit -n n1,n2,n3 -o json",
	}
	follow := command.Flags().BoolP("follow", "f", false, "print new lines until interrupted")
	tail := command.Flags().Int32("tail", 0, "begin with the last `N` lines (default all)")
	return a.online(command, func(ctx context.Context, args []string) error {
		if *tail < 0 || *tail == 0 && command.Flags().Changed("tail") {
			return invalidf("--tail must be at least 1")
		}
		request := &skegv1.LogsRequest{Component: args[0], Tail: *tail, Follow: *follow}
		return a.fanOut(ctx, func(ctx context.Context, _ int, node string) error {
			err := a.logs(ctx, node, request)
			switch {
			case *follow && ctx.Err() != nil:
				return nil
			case *follow && err != nil && len(a.targets()) > 1:
				a.screen.Say("%s: %s", node, explain(ctx, err)) // the others may go on for hours
			}
			return err
		})
	})
}

func (a *app) logs(ctx context.Context, node string, request *skegv1.LogsRequest) error {
	node, err := a.resolve(ctx, node)
	if err != nil {
		return err
	}
	stream, err := a.client.Cluster().Logs(client.WithNode(ctx, node), request)
	if err != nil {
		return err
	}
	prefix := ""
	if len(a.targets()) > 1 {
		prefix = node + ": "
	}
	for lines := bufio.NewReaderSize(&chunkReader{stream: stream}, maxLogLine); ; {
		data, err := lines.ReadSlice('\n')
		if len(data) > 0 {
			line := strings.TrimRight(string(data), "\r\n")
			if err := a.out.result(logObject(node, request.GetComponent(), line), "%s%s", prefix, line); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
}

// logObject gives a program the fields of an audit entry, and any other line as it is.
func logObject(node, component, line string) object {
	if component == skegv1.AuditLog {
		if entry, err := objectOfJSON([]byte(line)); err == nil && entry != nil {
			entry["node"] = node
			return entry
		}
	}
	return object{"node": node, "component": component, "line": line}
}
