package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/etcd/backup"
	"github.com/skeg-project/skeg/internal/pkg/chunks"
)

// backupHelp ends the help of each command that calls openBackup.
const backupHelp = `The backup is a file, or a file://, s3:// or https:// URL. A directory or an S3 prefix stands for its newest backup.
An encrypted backup needs --identity. S3 credentials come from $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY.`

// backupFlags adds --identity, and the flags that say how to reach a URL.
func backupFlags(command *cobra.Command) *backup.Options {
	options := &backup.Options{}
	options.AddFlags(command.Flags())
	return options
}

// openBackup fetches, decrypts and verifies the backup at a path or URL. The caller must close it.
func (a *app) openBackup(ctx context.Context, location string, options *backup.Options) (*backup.Backup, error) {
	opened, err := backup.Open(ctx, location, *options)
	if err != nil {
		return nil, backupError(err)
	}
	if opened.String() != location {
		a.screen.Say("Using %s.", opened)
	}
	if len(options.IdentityFiles) > 0 && !opened.Encrypted {
		a.screen.Say("warning: %s is not encrypted, so --identity was not used.", opened)
	}
	return opened, nil
}

func backupError(err error) error {
	if _, bad := errors.AsType[backup.InputError](err); bad {
		return invalid(err)
	}
	return err
}

func (a *app) saveEncryptedSnapshot(ctx context.Context, path string) error {
	file, err := newDownload("a snapshot", path)
	if err != nil {
		return err
	}
	defer file.Discard()
	stream, err := a.client.Cluster().EncryptedSnapshot(ctx, &skegv1.EncryptedSnapshotRequest{})
	if err != nil {
		return err
	}
	size, err := io.Copy(file, &chunks.Reader{From: stream})
	if status.Code(err) == codes.Unimplemented {
		return errors.New("this node's skegd is too old to encrypt a snapshot; upgrade it, or ask another node")
	} else if err != nil {
		return fmt.Errorf("take a snapshot: %w", err)
	}
	if err := file.Commit(); err != nil {
		return fmt.Errorf("save the snapshot: %w", err)
	}
	return a.out.result(object{"file": path, "size": size, "encrypted": true},
		"Saved %s (%s), encrypted to the cluster's recipients.", path, mebibytes(size))
}

func (a *app) backupsCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "backups URL",
		Short: "List the backups in a bucket or directory; needs no cluster",
		Long: `List the backups in a bucket or directory, oldest first. It needs neither a cluster nor an identity.

URL is what etcd.snapshots.upload.url names, or a directory. S3 credentials come from $AWS_ACCESS_KEY_ID and $AWS_SECRET_ACCESS_KEY.`,
		Example: "  skegctl etcd backups s3://backups/prod --s3-endpoint https://s3.example.com",
	}
	var options backup.Options
	options.AddLocationFlags(command.Flags())
	return a.standalone(command, func(ctx context.Context, args []string) error {
		store, err := options.Store(args[0])
		if err != nil {
			return backupError(err)
		}
		entries, err := backup.List(ctx, store)
		if err != nil {
			return backupError(err)
		}
		list := a.out.list("CLUSTER", "TAKEN", "SIZE", "ENCRYPTED", "URL")
		for _, e := range entries {
			url := store.URL(e.Name())
			list.add(object{"cluster": e.Cluster, "clusterID": e.ClusterID, "epoch": e.Epoch, "taken": e.Taken, "size": e.Size, "encrypted": e.Encrypted, "url": url},
				e.Cluster, e.Taken.Format(time.RFC3339), mebibytes(e.Size), strconv.FormatBool(e.Encrypted), url)
		}
		return list.flush()
	})
}
