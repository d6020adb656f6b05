package rehearsal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/skeg-project/skeg/internal/app/local"
	"github.com/skeg-project/skeg/internal/etcd/snapshot"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pkg/seal"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	dirPrefix = "skeg-rehearsal-"
	// rootName is the seal's root in a workspace. It is made once the workspace is locked.
	rootName = "root"

	// Paths in the seal. The state directory is the default one, so that flags which name a node's certificates work.
	skegdPath      = "/opt/skeg/skegd"
	kubernetesPath = "/opt/skeg/kubernetes"
	archivePath    = "/snapshot.tar"
)

// workspace is the directory of one rehearsal, and the machine's files that its copy sees.
type workspace struct {
	dir   string
	lock  *flock.Flock
	files map[string]string
}

// newWorkspace refuses a machine that cannot seal a copy, before any of the cluster's data is on it.
func newWorkspace(ctx context.Context, nodeFiles []string) (*workspace, error) {
	if err := seal.Supported(); err != nil {
		return nil, err
	}
	skegd, err := local.FindSkegd()
	if err != nil {
		return nil, err
	}
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	removeAbandoned(parent)
	dir, err := os.MkdirTemp(parent, dirPrefix)
	if err != nil {
		return nil, err
	}
	w := &workspace{dir: dir, lock: lockOf(dir), files: map[string]string{skegdPath: skegd}}
	for _, file := range nodeFiles {
		w.files[file] = file
	}
	if err = w.lock.Lock(); err == nil {
		err = os.Mkdir(w.path("/"), 0o700)
	}
	if err == nil {
		err = w.run(ctx, "--version")
	}
	if err != nil {
		return nil, errors.Join(err, w.remove())
	}
	return w, nil
}

func lockOf(dir string) *flock.Flock { return flock.New(dir, flock.SetFlag(os.O_RDONLY)) }

// removeAbandoned removes the workspaces of rehearsals that were killed.
func removeAbandoned(parent string) {
	entries, _ := os.ReadDir(parent) // making the new workspace reports the error
	for _, entry := range entries {
		dir := filepath.Join(parent, entry.Name())
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), dirPrefix) {
			continue
		}
		if _, err := os.Lstat(filepath.Join(dir, rootName)); err != nil {
			continue
		}
		w := workspace{dir: dir, lock: lockOf(dir)}
		if abandoned, _ := w.lock.TryLock(); abandoned {
			_ = w.remove() // it may be another user's
		}
	}
}

func (w *workspace) remove() error {
	defer w.lock.Close()
	if err := os.RemoveAll(w.dir); err != nil {
		return fmt.Errorf("%w; delete %s yourself, because it holds the cluster's keys: %w", ErrLeftBehind, w.dir, err)
	}
	return nil
}

// path returns where a path of the seal is on the machine.
func (w *workspace) path(inside string) string { return filepath.Join(w.dir, rootName, inside) }

func (w *workspace) stateDir() statedir.Dir { return statedir.Dir(w.path(statedir.Default)) }

// start starts skegd in a new seal.
func (w *workspace) start(ctx context.Context, output io.Writer, args ...string) (*seal.Process, error) {
	return seal.Start(ctx, seal.Spec{
		Root: w.path("/"), Files: w.files, Args: append([]string{skegdPath}, args...), Env: []string{binaries.Env + "=" + kubernetesPath},
	}, output)
}

// run runs skegd in a new seal, to its end.
func (w *workspace) run(ctx context.Context, args ...string) error {
	var output bytes.Buffer
	skegd, err := w.start(ctx, &output, args...)
	if err != nil {
		return err
	}
	if err = skegd.Wait(); err == nil || ctx.Err() != nil {
		return ctx.Err()
	}
	const exitInvalid = 2
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitInvalid {
		return fmt.Errorf("%w: %s", ErrInvalid, bytes.TrimSpace(output.Bytes()))
	}
	return fmt.Errorf("%s failed in the seal (%w): %s", w.files[skegdPath], err, bytes.TrimSpace(output.Bytes()))
}

func (w *workspace) restore(ctx context.Context, o Options) (info snapshot.Info, record sealed.Record, err error) {
	archive, err := os.OpenFile(w.path(archivePath), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return info, record, err
	}
	defer os.Remove(archive.Name())
	if err := errors.Join(o.Snapshot(ctx, archive), archive.Close()); err != nil {
		return info, record, err
	}
	if info, err = snapshot.VerifyArchive(snapshot.File(archive.Name())); err != nil {
		return info, record, err
	}
	o.Progress(fmt.Sprintf("Restoring a sealed copy of cluster %s.", info.Cluster))
	if err := w.run(ctx, "restore-copy", archivePath); err != nil {
		return info, record, err
	}
	record, _, err = w.stateDir().SealedCopy().Read()
	return info, record, err
}

// addKubernetes fetches a version's programs, which the copy could not do.
func (w *workspace) addKubernetes(ctx context.Context, version config.Version, progress func(string)) error {
	dir, err := binaries.Dir(ctx, version, progress)
	if err != nil {
		return err
	}
	for _, name := range component.ControlPlane {
		if !staticpod.Linked(name) {
			w.files[path.Join(kubernetesPath, version.String(), "bin", string(name))] = filepath.Join(dir, string(name))
		}
	}
	return nil
}

// addEtcd fetches etcd's program, unless it is the one in skegd.
func (w *workspace) addEtcd(ctx context.Context, etcd versions.Etcd, progress func(string)) (err error) {
	if name, release := string(config.ComponentEtcd), etcd.Release(versions.LinkedEtcd); !etcd.Linked() {
		w.files[path.Join(kubernetesPath, release.String(), "bin", name)], err = binaries.Path(ctx, release, name, progress)
	}
	return err
}
