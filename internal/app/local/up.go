package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/setup"
	"github.com/skeg-project/skeg/internal/binaries"
	"github.com/skeg-project/skeg/internal/change"
	"github.com/skeg-project/skeg/internal/configdoc"
	"github.com/skeg-project/skeg/internal/pki"
	"github.com/skeg-project/skeg/internal/statedir"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Options describe a cluster. KubernetesVersion, File and Snapshot count only when it is created.
type Options struct {
	Dir string
	// Nodes is how many it is to have at least.
	Nodes                                     int
	KubernetesVersion, File, Subnet, Snapshot string
	Stdin                                     io.Reader
	Progress                                  func(string)
}

// Summary tells how to reach a cluster.
type Summary struct {
	// Kubectl is empty if there is none among the cluster's binaries.
	Kubeconfig, Skegconfig, Kubectl string
	Nodes                           []string
}

// Up creates a cluster, or starts it again, grows it to the wanted size, and returns when it is healthy.
func Up(ctx context.Context, o Options) (Summary, error) {
	c, exists, err := load(o.Dir)
	if err != nil {
		return Summary{}, err
	}
	if o.Nodes < 0 || o.Nodes > MaxNodes {
		return Summary{}, invalid("--nodes must be from 1 to %d", MaxNodes)
	}
	file, baseDir, err := setup.ReadFile(o.File, o.Stdin)
	if err != nil {
		return Summary{}, blame(err)
	}
	if exists && len(c.members()) > 0 {
		err = c.reuse(o)
	} else {
		err = c.create(ctx, o, file, baseDir)
	}
	if err != nil {
		return Summary{}, blame(err)
	}
	if err := c.start(ctx, o.Progress); err != nil {
		return Summary{}, err
	}
	api, err := c.connect(c.members()...)
	if err != nil {
		return Summary{}, err
	}
	defer api.Close()
	if err := c.grow(ctx, api, o, file.Node); err != nil {
		return Summary{}, blame(err)
	}
	// The kubeconfig comes first, since it is of most use when an add-on has failed.
	summary, err := c.summarise(ctx, api)
	if err != nil {
		return summary, err
	}
	summary.Nodes, err = awaitHealth(ctx, api, o.Progress)
	return summary, err
}

func (c *cluster) reuse(o Options) error {
	if o.Subnet != "" && o.Subnet != c.Subnet {
		return invalid("the cluster in %s has the subnet %s, which cannot change", c.dir, c.Subnet)
	}
	if o.Snapshot != "" {
		return invalid("%s holds a cluster already; restore into it with `skegctl etcd restore`", c.dir)
	}
	if o.File != "" || o.KubernetesVersion != "" {
		o.Progress("the cluster exists, and keeps its configuration; change it with `skegctl apply` or `skegctl upgrade`")
	}
	return nil
}

// create writes the first node. All that can be checked is checked before anything is written.
func (c *cluster) create(ctx context.Context, o Options, file configdoc.File, baseDir string) (err error) {
	c.Subnet = cmp.Or(o.Subnet, DefaultSubnet)
	if first, err := netip.ParseAddr(c.Subnet + ".1"); err != nil || !first.Is4() || !first.IsLoopback() {
		return invalid("--subnet takes the first three numbers of a loopback address, such as %s", DefaultSubnet)
	}
	first := c.slots()[0]
	if _, err := os.Lstat(string(first.dir)); err == nil && (first.dir.Initialised() || !first.dir.Claimed()) {
		return invalid("%s exists, and is no node of a local cluster that can be started; choose another --dir", first.dir)
	}
	if file.Node, err = c.document(first, file.Node); err != nil {
		return err
	}
	founding, err := c.prepare(ctx, o, file, baseDir)
	if err != nil {
		return err
	}
	if err := setup.CheckPorts(append(setup.Listeners(&founding.Node.Config), c.front())...); err != nil {
		return fmt.Errorf("%w\nIs another local cluster running? --subnet gives this one other addresses", err)
	}
	if o.Snapshot == "" {
		if _, err := binaries.Dir(ctx, founding.Revision.Config.Kubernetes.Version, o.Progress); err != nil {
			return err
		}
	}
	if err := c.file().Write(c.record); err != nil {
		return err
	}
	if o.Snapshot == "" {
		return founding.Init(ctx, first.dir, setup.Checks{Skip: true}, nil)
	}
	o.Progress("restoring " + o.Snapshot)
	if err := restore(ctx, first, o.Snapshot, founding); err != nil {
		err = errors.Join(err, os.RemoveAll(string(first.dir)), os.Remove(c.path(recordFile)))
		_ = os.Remove(c.dir) // only if that leaves it empty
		return err
	}
	return nil
}

func (c *cluster) prepare(ctx context.Context, o Options, file configdoc.File, baseDir string) (*setup.Founding, error) {
	if file.Cluster == nil {
		file.Cluster = &configdoc.Source{Name: "the default configuration", Text: []byte("apiVersion: " + config.APIVersion + "\nkind: Cluster\n")}
	}
	defaults := []change.Field{{Path: "name", Value: "local"}, {Path: "endpoint", Value: "https://" + c.front().String()}}
	if o.KubernetesVersion == "" {
		return setup.Prepare(ctx, file, baseDir, defaults...)
	}
	version, err := config.ParseVersion(o.KubernetesVersion)
	if err != nil {
		return nil, invalid("--kubernetes-version: %w", err)
	}
	founding, err := setup.Prepare(ctx, file, baseDir, append(defaults, change.Field{Path: "kubernetes.version", Value: version.String()})...)
	if err != nil || founding.Revision.Config.Kubernetes.Version == version {
		return founding, err
	}
	// The flag wins over the file.
	if *file.Cluster, err = configdoc.Set(*file.Cluster, version.String(), "kubernetes", "version"); err != nil {
		return nil, err
	}
	return setup.Prepare(ctx, file, baseDir, defaults...)
}

// restore leaves the work to skegd, which has etcd linked in.
func restore(ctx context.Context, first node, archive string, founding *setup.Founding) error {
	skegd, err := findSkegd()
	if err != nil {
		return err
	}
	command := exec.CommandContext(ctx, skegd, "init", "--state-dir", string(first.dir), "--from-snapshot", archive, "-f", "-")
	command.Stdin = strings.NewReader(founding.Revision.Text + "\n---\n" + founding.Node.Text)
	output, err := command.CombinedOutput()
	if err == nil {
		return nil
	}
	const exitInvalid = 2
	if err = errors.New(cmp.Or(string(bytes.TrimSpace(output)), err.Error())); command.ProcessState.ExitCode() == exitInvalid {
		return invalidError{err}
	}
	return err
}

// start powers on every node that exists.
func (c *cluster) start(ctx context.Context, progress func(string)) error {
	if err := errors.Join(c.writeSkegconfig(), c.startFront()); err != nil {
		return err
	}
	var starting errgroup.Group
	for _, n := range c.members() {
		progress("starting " + n.name)
		starting.Go(func() error {
			if err := c.powerOn(ctx, n); !n.removed() {
				return err
			}
			return nil
		})
	}
	return starting.Wait()
}

func (c *cluster) writeSkegconfig() error {
	members := c.members()
	seed, _, err := members[0].dir.Load()
	if err != nil {
		return err
	}
	var endpoints []netip.Addr
	for _, n := range members {
		endpoints = append(endpoints, n.address)
	}
	return setup.WriteSkegconfig(c.path(skegconfigFile), seed.Roots, seed.Known.Head.Config.Name, endpoints...)
}

// grow adds nodes as an operator would: with a token, a join and a start.
func (c *cluster) grow(ctx context.Context, api *client.Client, o Options, template *configdoc.Source) error {
	for len(c.members()) < o.Nodes {
		slots := c.slots()
		free := slices.IndexFunc(slots, func(n node) bool { return !n.dir.Initialised() })
		if free < 0 {
			return invalid("removed nodes have the remaining addresses; delete their directories in %s", c.dir)
		}
		n := slots[free]
		o.Progress("joining " + n.name)
		token, err := awaitToken(ctx, api)
		if err != nil {
			return err
		}
		document, err := c.document(n, template)
		if err != nil {
			return err
		}
		if err := setup.Join(ctx, n.dir, token, document, setup.Checks{Skip: true}); err != nil {
			return err
		}
		if err := errors.Join(c.writeSkegconfig(), c.powerOn(ctx, n)); err != nil {
			return err
		}
	}
	return nil
}

func (c *cluster) summarise(ctx context.Context, api *client.Client) (Summary, error) {
	summary := Summary{Kubeconfig: c.path(kubeconfigFile), Skegconfig: c.path(skegconfigFile)}
	reply, err := api.Cluster().Kubeconfig(ctx, &skegv1.KubeconfigRequest{Ttl: durationpb.New(pki.LeafLifetime)})
	if err != nil {
		return summary, err
	}
	if current, err := client.Get[resources.ClusterConfigSpec](ctx, api, resources.Current); err == nil {
		dir, _ := binaries.Dir(ctx, current.Value().Config.Kubernetes.Version, nil) // the nodes report what cannot be fetched
		if _, err := os.Stat(filepath.Join(dir, "kubectl")); err == nil && dir != "" {
			summary.Kubectl = filepath.Join(dir, "kubectl")
		}
	}
	return summary, statedir.WriteFile(summary.Kubeconfig, reply.GetKubeconfig())
}
