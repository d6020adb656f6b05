package faults

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Kind is a kind of fault.
type Kind string

// The kinds.
const (
	KillDaemon      Kind = "kill-daemon"
	StopDaemon      Kind = "stop-daemon"
	FreezeDaemon    Kind = "freeze-daemon"
	KillComponent   Kind = "kill-component"
	FreezeComponent Kind = "freeze-component"
	PowerOff        Kind = "power-off"
	FillDisk        Kind = "fill-disk"
	DamageFile      Kind = "damage-file"
	Partition       Kind = "partition"
	Blackout        Kind = "blackout"
)

// The targets of a partition. Clients still reach every node.
const (
	bothPeers = "both peers"
	onePeer   = "one peer"
	outbound  = "outbound"
)

// stateFiles are the files that DamageFile may truncate. skeg must recover from each without help.
var stateFiles = []string{
	"seed.json", "node.json", "epoch-1/cluster.json", "epoch-1/seat.json", "epoch-1/pod-kube-scheduler.json", "epoch-1/balancer.json",
	"pki/apiserver.crt", "pki/etcd/peer.key", recordOf(config.ComponentScheduler), recordOf(config.ComponentAPIServer),
}

func recordOf(component config.ComponentName) string {
	return "epoch-1/run/" + string(component) + "/record.json"
}

// inject causes a fault, lets it last and heals it.
func (r *run) inject(in Injection) {
	n := r.victim(in)
	n.faultMu.Lock()
	defer n.faultMu.Unlock()
	heal := r.startFault(n, in)
	if heal == nil {
		return
	}
	f := Fault{Span: Span{From: time.Now()}, Kind: in.Kind, Node: n.name, Target: in.Target}
	time.Sleep(in.For)
	f.To = time.Now()
	heal()
	n.startDaemon()
	r.record(func(h *History) { h.Faults = append(h.Faults, f) })
}

func (r *run) victim(in Injection) *node {
	r.mu.Lock()
	defer r.mu.Unlock()
	if holder, ok := find(r.nodes, func(n *node) bool { return n.name == r.holders[in.Lock] }); ok {
		return holder
	}
	return r.nodes[in.Node-1]
}

// startFault causes a fault, and returns the function that heals it, or nil if the target was not running. The caller
// starts the daemon again after any fault.
func (r *run) startFault(n *node, in Injection) (heal func()) {
	switch in.Kind {
	case KillDaemon:
		n.endDaemon(unix.SIGKILL)
	case StopDaemon:
		n.endDaemon(unix.SIGTERM)
	case FreezeDaemon:
		return freeze(n.daemon.Pid)
	case KillComponent, FreezeComponent:
		var pid int
		if !within(r.waitTimeout, func() bool { pid = r.pidOf(n, config.ComponentName(in.Target)); return pid != 0 }) {
			return nil
		}
		if in.Kind == FreezeComponent {
			return freeze(pid)
		}
		signalAll([]int{pid}, unix.SIGKILL)
	case PowerOff:
		n.powerOff()
	case FillDisk:
		return n.fillDisk()
	case DamageFile:
		damage(n, in.Target)
	case Partition:
		return r.partition(n, in.Target)
	}
	return func() {}
}

func freeze(pid int) (heal func()) {
	signalAll([]int{pid}, unix.SIGSTOP)
	return func() { signalAll([]int{pid}, unix.SIGCONT) }
}

// damage truncates a file, and restarts the daemon so that it reads the damaged file.
func damage(n *node, name string) {
	n.endDaemon(unix.SIGKILL)
	must(os.Truncate(n.path(name), got(os.Stat(n.path(name))).Size()/2))
	n.startDaemon()
}

func (r *run) partition(n *node, target string) (heal func()) {
	peers := slices.DeleteFunc(slices.Clone(r.nodes), func(peer *node) bool { return peer == n })
	if target == onePeer {
		peers = peers[:1]
	}
	var cuts []func()
	for _, peer := range peers {
		if cuts = append(cuts, n.cut(peer)); target != outbound {
			cuts = append(cuts, peer.cut(n))
		}
	}
	return func() {
		for _, mend := range cuts {
			mend()
		}
	}
}

// blackout kills everything, and powers one node on. The others are powered on once that node has started all that it
// can alone.
func (r *run) blackout(first *node) {
	for _, n := range r.nodes {
		n.faultMu.Lock()
		defer n.faultMu.Unlock()
	}
	f := Fault{Span: Span{From: time.Now()}, Kind: Blackout}
	for _, n := range r.nodes {
		signalAll(n.pids(), unix.SIGSTOP)
	}
	for _, n := range r.nodes {
		n.powerOff()
	}
	r.scan()
	boot := Boot{Span: Span{From: time.Now()}, Node: first.name, Pods: map[config.ComponentName]int{}}
	first.startDaemon()
	within(r.waitTimeout, func() bool {
		ctx, cancel := callContext()
		defer cancel()
		pods, _ := client.List[resources.StaticPodSpec](ctx, r.clients[first]) // it may not listen yet
		for _, pod := range pods {
			var environment []string
			for _, variable := range pod.Value().Pod.Spec.Containers[0].Env {
				environment = append(environment, variable.Name+"="+variable.Value)
			}
			boot.Pods[config.ComponentName(pod.Metadata().ID())] = markIn(environment)
		}
		return len(boot.Pods) == len(components) && !slices.ContainsFunc(components, func(c config.ComponentName) bool {
			return !leaderElected(c) && r.pidOf(first, c) == 0
		})
	})
	boot.To = time.Now()
	f.To = boot.To
	for _, n := range r.nodes {
		n.startDaemon()
	}
	r.record(func(h *History) { h.Faults, h.Boots = append(h.Faults, f), append(h.Boots, boot) })
}
