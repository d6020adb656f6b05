package diagnosis

import (
	"regexp"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/staticpod"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
)

// starting is the reason of a component of which nothing more is known.
const starting = "starting"

// These read a component's reason, and the line of its log that tells why it exits.
var (
	portInUse      = regexp.MustCompile(`:(\d+)(?: is in use by another program|: bind: address already in use)`)
	notFetched     = regexp.MustCompile(`^(?:fetch Kubernetes |pulling image |the image is missing|SKEG_BINARIES does not hold |find a place for Kubernetes)`)
	badCertificate = regexp.MustCompile(`x509|certificate|\.crt\b|\.key\b|Unauthorized`)
	lostContact    = regexp.MustCompile(`(?i)connection refused|deadline exceeded|timed out|i/o timeout|leader ?election|storage (?:factory|backend)|PostStartHook`)
)

// quoteReason shows everyone the one reason that is surely skeg's own.
func (d *diagnosis) quoteReason(reason string) string {
	if reason == starting {
		return reason
	}
	return d.Quote(reason)
}

func (d *diagnosis) addComponent(node string, name config.ComponentName, message string, state store.ComponentReport) {
	f := finding{Problem: Problem{Key: Key{node, string(name)}, Message: message, Crashing: state.Crashing}}
	if d.has(f.Key) {
		return
	}
	if d.View != nil && d.gone(node) {
		f.inputs = []Key{{node, subjectDaemon}}
	} else if !d.blocked(&f, state.Reason) {
		line := tellingLine(state.Log)
		f.Detail, f.Next = d.lastExit(line), []Remedy{componentLog(node, name)}
		if port := portInUse.FindStringSubmatch(line); port != nil {
			f.Next = slices.Insert(f.Next, 0, findListener(node, port[1]))
		}
		f.inputs = d.componentInputs(node, name, state, line)
	}
	d.add(f)
}

// lastExit stays true while the next attempt runs.
func (d *diagnosis) lastExit(line string) string {
	if line == "" {
		return ""
	}
	return "it last exited with: " + d.Quote(line)
}

const dataMissing = "etcd's data is missing"

// blocked explains a component that its executor cannot start. Its log is then that of an earlier run, and tells nothing.
func (d *diagnosis) blocked(f *finding, reason string) bool {
	switch port := portInUse.FindStringSubmatch(reason); {
	case port != nil:
		f.Next = []Remedy{findListener(f.Node, port[1])}
	case strings.HasSuffix(reason, " is not an address of this machine"):
		f.Next = []Remedy{listAddresses(f.Node)}
	case strings.HasPrefix(reason, dataMissing) && len(d.voters()) > 1:
		f.Next = []Remedy{dropMember(f.Node)}
	case strings.HasPrefix(reason, dataMissing):
		f.Next = []Remedy{restore(f.Node)}
	case strings.HasPrefix(reason, "the container runtime "):
		f.Next = []Remedy{startRuntime(f.Node)}
	case notFetched.MatchString(reason):
		f.inputs = []Key{d.suspectFetch(f.Node, reason)}
	default:
		return false
	}
	return true
}

// suspectFetch stands for all that a node has yet to fetch, so that its components share one cause.
func (d *diagnosis) suspectFetch(node, reason string) Key {
	f := finding{suspect: true, Problem: Problem{
		Key: Key{node, subjectFetch}, Message: "they are being fetched", Next: []Remedy{daemonLog(node), awaitHealth()},
	}}
	if reason != "" && !strings.HasPrefix(reason, "pulling image ") {
		f.Message, f.Next = "they cannot be fetched", []Remedy{daemonLog(node)}
		delete(d.findings, f.Key) // a failure says more than another's progress
	}
	d.add(f)
	return f.Key
}

// componentInputs lists what a component rests on: its certificates, whatever runs its pod, and the servers that it calls.
func (d *diagnosis) componentInputs(node string, name config.ComponentName, state store.ComponentReport, line string) (inputs []Key) {
	own := func(subject config.ComponentName) Key { return Key{node, string(subject)} }
	if badCertificate.MatchString(state.Reason + "\n" + line) {
		inputs = append(inputs, Key{node, subjectCertificates})
	}
	// What exits with a complaint of its own would do so in a healthy cluster too.
	if state.Crashing && !lostContact.MatchString(line) {
		return inputs
	}
	member := d.Members[node]
	if member.Kubelet && !staticpod.AlwaysProcess(name) && (state.Reason == starting || strings.HasPrefix(state.Reason, "the kubelet has ")) {
		inputs = append(inputs, own(config.ComponentKubelet))
	}
	if state.Reason == starting && d.View != nil && d.View.Reports[node].Fetch.Needs == "" && d.View.Head.Config.Rollout.PrePull {
		if _, reported := d.View.Reports[node]; reported {
			inputs = append(inputs, d.suspectFetch(node, ""))
		}
	}
	switch {
	case name == config.ComponentEtcd:
		inputs = append(inputs, d.etcdInputs()...)
	case name == config.ComponentAPIServer:
		inputs = append(inputs, d.etcdInputs()...)
		if strings.Contains(state.Reason+line, "etcd") {
			inputs = append(inputs, own(config.ComponentEtcd), own(config.ComponentBalancer))
		}
	case name == config.ComponentControllerManager, name == config.ComponentScheduler, name == config.ComponentKubelet && member.Worker():
		inputs = slices.Concat(inputs, []Key{own(config.ComponentBalancer)}, d.serversDown, []Key{quorum})
	}
	if state.Probation && !state.Crashing {
		inputs = append(inputs, Key{Subject: subjectRollout})
	}
	return inputs
}
