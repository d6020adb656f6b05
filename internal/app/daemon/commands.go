package daemon

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/skeg-project/skeg/internal/app/recovery"
	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/balancer"
	"github.com/skeg-project/skeg/internal/binaries"
	"github.com/skeg-project/skeg/internal/buildinfo"
	"github.com/skeg-project/skeg/internal/change"
	"github.com/skeg-project/skeg/internal/configdoc"
	"github.com/skeg-project/skeg/internal/etcdrun"
	"github.com/skeg-project/skeg/internal/statedir"
	"github.com/skeg-project/skeg/internal/staticpod"
	"github.com/skeg-project/skeg/internal/term"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	exitFailed  = 1
	exitInvalid = 2
)

// Main runs skegd, or the component that args[0] names, and returns the exit status.
func Main(args []string) int {
	name := filepath.Base(args[0])
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	var err error
	understood := true
	switch name {
	case string(config.ComponentEtcd):
		err = etcdrun.Main(ctx, args)
	case staticpod.BalancerCommand:
		err = balancer.Run(ctx, newLogger(), args[1:]...)
	default:
		understood = false
		root := rootCommand(func() { understood = true })
		root.SetArgs(args[1:])
		err = root.ExecuteContext(ctx)
	}
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, name+":", term.Clean(err.Error()))
	if !understood || change.Invalid(err) {
		return exitInvalid
	}
	return exitFailed
}

func newLogger() *zap.Logger {
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.ISO8601TimeEncoder
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.Lock(os.Stderr), zap.InfoLevel))
}

// rootCommand calls understood once the command line has been accepted.
func rootCommand(understood func()) *cobra.Command {
	var path string
	var dir statedir.Dir
	root := &cobra.Command{
		Use: "skegd", Short: "Run and upgrade Kubernetes on this machine", Version: buildinfo.Version(),
		SilenceUsage: true, SilenceErrors: true, CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: func(*cobra.Command, []string) (err error) {
			understood()
			dir, err = statedir.Open(path)
			return err
		},
	}
	root.PersistentFlags().StringVar(&path, "state-dir", statedir.Default, "the directory of this node's keys, configuration and data")
	root.AddCommand(initCommand(&dir), joinCommand(&dir), runCommand(&dir))
	return root
}

func initCommand(dir *statedir.Dir) *cobra.Command {
	var path, archive string
	command := &cobra.Command{
		Use: "init -f FILE", Short: "Create a cluster, with this machine as its first node", Args: cobra.NoArgs,
		Example: "  skegd init -f cluster.yaml\n  skegd init --from-snapshot backup.tar -f node.yaml",
		RunE: func(command *cobra.Command, _ []string) error {
			if path == "" && archive == "" {
				return &change.Refusal{Reason: "init needs -f FILE; `skegctl gen config` writes one"}
			}
			file, baseDir, err := setup.ReadFile(path, command.InOrStdin())
			if err != nil {
				return err
			}
			if archive != "" {
				err = initFromSnapshot(command.Context(), *dir, file, archive)
			} else {
				err = initNew(command, *dir, file, baseDir)
			}
			if err == nil {
				command.PrintErrf("The cluster has been created. Start it with `skegd run --state-dir %s`.\nskegctl needs %s.\n", *dir, dir.Skegconfig())
			}
			return err
		},
	}
	command.Flags().StringVarP(&path, "file", "f", "", "the Cluster document and, if wanted, this machine's Node document; - reads standard input")
	command.Flags().StringVar(&archive, "from-snapshot", "", "restore this snapshot; of a Cluster document, only the endpoint then counts")
	return command
}

func initNew(command *cobra.Command, dir statedir.Dir, file configdoc.File, baseDir string) error {
	founding, err := setup.Prepare(command.Context(), file, baseDir)
	if err != nil {
		return err
	}
	if !dir.Initialised() {
		progress := func(message string) { command.PrintErrln(term.Clean(message)) }
		if _, err := binaries.Dir(command.Context(), founding.Revision.Config.Kubernetes.Version, progress); err != nil {
			return err
		}
	}
	return founding.Init(dir)
}

func initFromSnapshot(ctx context.Context, dir statedir.Dir, file configdoc.File, archive string) (err error) {
	options := recovery.Options{Dir: dir, Archive: archive, Author: setup.AdminName}
	if options.Node, err = setup.ReadNode(file.Node, nil); err != nil {
		return err
	}
	if file.Cluster != nil {
		cluster, err := configdoc.ParseCluster(*file.Cluster)
		if err != nil {
			return err
		}
		options.Endpoint = cluster.Endpoint
	}
	release, err := setup.Claim(dir, &options.Node.Config)
	if err != nil {
		return err
	}
	defer release()
	_, err = recovery.Restore(ctx, options)
	return err
}

func joinCommand(dir *statedir.Dir) *cobra.Command {
	var path string
	command := &cobra.Command{
		Use: "join TOKEN", Short: "Join a cluster, with a token from `skegctl token create`", Args: cobra.ExactArgs(1),
		Example: "  skegd join \"$TOKEN\"\n  skegd join \"$TOKEN\" -f node.yaml",
		RunE: func(command *cobra.Command, args []string) error {
			file, _, err := setup.ReadFile(path, command.InOrStdin())
			if err == nil {
				err = setup.Join(command.Context(), *dir, args[0], file.Node)
			}
			if err == nil {
				command.PrintErrf("The node has been admitted. Start it with `skegd run --state-dir %s`.\n", *dir)
			}
			return err
		},
	}
	command.Flags().StringVarP(&path, "file", "f", "", "this machine's Node document; - reads standard input")
	return command
}

func runCommand(dir *statedir.Dir) *cobra.Command {
	var options Options
	command := &cobra.Command{
		Use: "run", Short: "Run the node. Stopping the daemon leaves Kubernetes running", Args: cobra.NoArgs,
		Example: "  skegd run --state-dir /var/lib/skeg",
		RunE: func(command *cobra.Command, _ []string) error {
			options.Dir, options.Log = *dir, newLogger()
			return Run(command.Context(), options)
		},
	}
	flags := command.Flags()
	flags.StringVar(&options.Front.Config, "front-config", "", "keep this file of a local cluster's front balancer up to date")
	flags.TextVar(&options.Front.Listen, "front-listen", netip.AddrPort{}, "where that balancer listens")
	if err := errors.Join(flags.MarkHidden("front-config"), flags.MarkHidden("front-listen")); err != nil {
		panic(err)
	}
	return command
}
