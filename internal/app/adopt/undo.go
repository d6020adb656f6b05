package adopt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/skeg-project/skeg/internal/app/reset"
	"github.com/skeg-project/skeg/internal/cluster/adoption"
	"github.com/skeg-project/skeg/internal/cluster/clients"
	"github.com/skeg-project/skeg/internal/cluster/membership"
	"github.com/skeg-project/skeg/internal/cluster/peerpb"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/k8s/nodes"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/node/cri"
	"github.com/skeg-project/skeg/internal/node/executor/process"
	"github.com/skeg-project/skeg/internal/node/handback"
	"github.com/skeg-project/skeg/internal/node/handover"
	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/pkg/config"
)

const theCluster = "the cluster"

// Undo gives the node back to kubeadm, or finishes doing so.
func Undo(ctx context.Context, options Options) error {
	if os.Geteuid() != 0 {
		return errNotRoot
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	dir := options.Dir
	journal, adopted, err := handover.JournalIn(dir).Read()
	_, mayBeMember, _ := dir.JoinID().Read()
	switch progress := journal.Progress; {
	case err != nil:
		return err
	case dir.Initialised() && !adopted:
		return refuse("this node has never been kubeadm's; take it out with `skegctl node remove` and `skegd reset`, and then run `kubeadm join`")
	case !dir.Initialised() && mayBeMember && !progress.GivenBack():
		return refuse("an adoption was interrupted, and the cluster may have admitted this node; finish it with its token, and then undo it")
	case !dir.Initialised() && !adopted:
		options.Say("skeg does not run this node. Nothing was changed.")
		return nil
	case !dir.Initialised() || (progress.Goal == handover.Kubeadm && progress.Failure == nil):
		if options.CheckOnly {
			options.Say("This node is being given back, and `skegd adopt --undo` finishes that.")
			return nil
		}
	default:
		if err := begin(ctx, options); err != nil || options.CheckOnly {
			return err
		}
	}
	if journal, _, err = handover.JournalIn(dir).Read(); err == nil && dir.Initialised() && !journal.Progress.GivenBack() {
		err = watch(ctx, options)
	}
	if err == nil {
		err = finish(ctx, options)
	}
	if err == nil {
		options.Say("This node is kubeadm's.")
	}
	return err
}

// begin looks for obstacles, makes the cluster and kubeadm's files ready, and turns the daemon around.
func begin(ctx context.Context, options Options) error {
	n, err := openNode(options.Dir)
	if err != nil {
		return err
	}
	defer n.clients.Close()
	if err := n.ensureDaemon(ctx, options); err != nil {
		return err
	}
	wasAlone := n.alone()
	reply, err := n.ask(ctx, peerpb.GiveBackRequest_STAGE_CHECK, options.Say)
	if err != nil {
		return err
	}
	findings, images, err := n.check(ctx, reply)
	if err != nil {
		return err
	}
	if err := report(findings, options, "given back"); err != nil || options.CheckOnly {
		return err
	}
	if err := n.pull(ctx, images, options.Say); err != nil {
		return refuse("this node cannot be given back, and nothing was changed: %v", err)
	}
	if reply, err = n.ask(ctx, peerpb.GiveBackRequest_STAGE_BEGIN, options.Say); err != nil {
		return err
	}
	if err := report(obstaclesIn(reply), options, "given back"); err != nil {
		return err
	}
	options.Say("writing kubeadm's files")
	return aim(ctx, options.Dir, handover.Kubeadm, func(journal *handover.Journal) error {
		// The cluster's last revision has restarted the API server, so read the node again.
		n, err := openNode(options.Dir)
		if err != nil {
			return err
		}
		defer n.clients.Close()
		if wasAlone && !n.alone() {
			return errors.New("the node's adoption has ended meanwhile, so the cluster has to be asked; run the same command again")
		}
		files, err := n.handback(reply)
		if err != nil {
			return err
		}
		manifests, err := files.Prepare(time.Now())
		maps.Copy(journal.Manifests, manifests)
		journal.Last, journal.Encrypted = reply.GetLast(), reply.GetEncrypted()
		return err
	})
}

// ensureDaemon starts a daemon that an interrupted command has left stopped, unless the node can be given back without it.
func (n *node) ensureDaemon(ctx context.Context, options Options) error {
	_, removed, _ := n.dir.Removal().Read()
	switch _, running := n.dir.Daemon(); {
	case removed:
		return refuse("this node has been removed from its cluster; run `skegd reset` and `kubeadm reset`, and then `kubeadm join`")
	case running, n.alone() && n.journal.Progress.Taken == 0:
		return nil
	case options.CheckOnly:
		return refuse("skegd does not run, and nothing was changed; start it with `systemctl start skegd`")
	}
	options.Say("starting skegd")
	return setService(ctx, "enable", "start")
}

func obstaclesIn(reply *peerpb.GiveBackResponse) (findings kubeadm.Findings) {
	for _, obstacle := range reply.GetObstacles() {
		findings.Refuse(theCluster, "%s", obstacle)
	}
	return findings
}

// check also returns the images that are new to kubeadm's manifests.
func (n *node) check(ctx context.Context, reply *peerpb.GiveBackResponse) (findings kubeadm.Findings, images []string, _ error) {
	findings = obstaclesIn(reply)
	files, err := n.handback(reply)
	if err != nil || len(files.Current) == 0 {
		return findings, nil, err
	}
	images = files.Check(ctx, &findings)
	if installed, err := handover.KubeletUnit.Installed(ctx); err != nil {
		return findings, nil, err
	} else if !installed {
		findings.Refuse(kubeadm.KubeletUnit, "it is missing, masked or disabled; install the kubelet's package, and run `systemctl enable kubelet`")
	}
	if n.journal.Original.ControlPlane() {
		n.checkEtcdData(&findings)
		adoption.CheckReturn(ctx, n.clients.Kubernetes(), n.returned(reply.GetLast(), reply.GetEncrypted()), &findings)
	}
	return findings, images, nil
}

// pull gets images while skeg's components still run. The kubelet would pull each only after it has stopped the component.
func (n *node) pull(ctx context.Context, images []string, say func(string)) error {
	runtime, err := cri.Dial(n.document.CRISocket)
	if err != nil {
		return err
	}
	defer runtime.Close()
	for _, image := range images {
		present, err := runtime.HasImage(ctx, image)
		if err == nil && !present {
			say("pulling " + image)
			if err = runtime.Pull(ctx, image); err != nil && ctx.Err() == nil && !errors.Is(err, cri.ErrDown) {
				err = fmt.Errorf("%w; import the image into the runtime", err)
			}
		}
		if err != nil && !errors.Is(err, cri.ErrCannotPull) { // the kubelet may have an image service of its own
			return err
		}
	}
	return nil
}

// checkEtcdData finds a member that a rebuild or a restore has left in the state directory. kubeadm's etcd would start from stale data.
func (n *node) checkEtcdData(findings *kubeadm.Findings) {
	member, _, _ := n.epoch().EtcdMembership().Read() // the daemon reports a damaged record
	own, kubeadms := n.epoch().EtcdData(member.Attempt), n.journal.Original.EtcdData
	ownInfo, _ := os.Stat(own)
	if info, _ := os.Stat(kubeadms); !os.SameFile(ownInfo, info) {
		findings.Refuse(kubeadms, "etcd's data is now in %s. Run `systemctl stop skegd && skegd stop`, put %s in place of %s, "+
			"replace %[1]s with a symbolic link to %[4]s, and start skegd", own, filepath.Join(own, "member"), filepath.Join(kubeadms, "member"), kubeadms)
	}
}

// handback describes what skeg runs now.
func (n *node) handback(reply *peerpb.GiveBackResponse) (handback.Node, error) {
	current := map[config.ComponentName]probation.Instance{}
	progress := n.journal.Progress
	for _, name := range progress.Order[:progress.Taken] {
		record, found, err := n.epoch().Pod(name).Read()
		if err != nil {
			return handback.Node{}, err
		}
		// A record is first written when its probation ends. Until then, nothing has changed.
		if found {
			current[name] = record.Current
		}
	}
	adopted := maps.Clone(current)
	maps.Copy(adopted, n.journal.Adopted)
	return handback.Node{
		Original: n.journal.Original, Adopted: adopted, Current: current, Cluster: &n.cached.Head.Config, Document: n.document,
		Keys: n.keys, PKI: n.dir.PKI(), Encrypts: reply.GetEncrypted(),
	}, nil
}

func (n *node) returned(last, encrypted bool) adoption.Returned {
	return adoption.Returned{Head: n.cached.Head, Original: n.journal.Original, Manifests: n.journal.Manifests, Encrypts: encrypted, Last: last}
}

// finish takes skeg off a node whose components are all kubeadm's.
func finish(ctx context.Context, options Options) error {
	if err := setService(ctx, "disable", "stop"); err != nil {
		return err
	}
	release, err := options.Dir.Lock()
	if err != nil {
		return err
	}
	defer release()
	if options.Dir.Initialised() {
		n, err := openNode(options.Dir)
		if err != nil {
			return err
		}
		defer n.clients.Close()
		if err := n.leave(ctx, options.Say); err != nil {
			return errors.Join(errors.New("kubeadm runs this node, but the cluster has not been told; run the same command again"), err)
		}
		if err := process.StopAll(ctx, n.epoch().Run(), true); err != nil {
			return err
		}
	}
	return reset.Forget(options.Dir, options.Say)
}

// leave has the cluster forget the node. A control-plane node does that itself, because it may be the last one. It goes straight to
// kubeadm's components, because after a reboot it has no balancer.
func (n *node) leave(ctx context.Context, say func(string)) error {
	if !n.journal.Original.ControlPlane() {
		if _, err := n.ask(ctx, peerpb.GiveBackRequest_STAGE_FINISH, say); !clients.Removed(err) {
			return err
		}
		return nil // an earlier attempt has succeeded
	}
	if err := n.issueCertificates(); err != nil {
		return err
	}
	api := n.clients.Kubernetes()
	api.Host = staticpod.APIServerPort.URL(n.document.Address)
	etcd, err := n.clients.DialEtcd(staticpod.EtcdClientPort.URL(n.document.Address))
	if err != nil {
		return err
	}
	defer etcd.Close()
	key, others := n.keys.StoreKeys()
	shared, storeErr := store.New(etcd, key, others...)
	kubernetes, nodesErr := nodes.New(api)
	if err := errors.Join(storeErr, nodesErr); err != nil {
		return err
	}
	if err := adoption.Return(ctx, api, n.returned(n.journal.Last, n.journal.Encrypted)); err != nil {
		return err
	}
	return membership.FinishGiveBack(ctx, shared, kubernetes, records.MemberOf(n.seed.MemberID, n.document))
}
