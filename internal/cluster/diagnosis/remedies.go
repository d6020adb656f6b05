package diagnosis

import (
	"fmt"
	"strings"

	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Remedy is a command for a POSIX shell, and what it is for. A test checks that skegctl accepts each of its commands in this file.
type Remedy struct{ Command, Purpose string }

// run formats a command. It quotes each argument for the shell, so that a name which a node has chosen stays one word.
func run(format string, words ...string) string {
	quoted := make([]any, len(words))
	for i, word := range words {
		quoted[i] = term.Quote(word)
	}
	return fmt.Sprintf(format, quoted...)
}

// Nodes.

func (d *diagnosis) start(member records.Member) Remedy {
	if d.LocalDir != "" && member.Address.IsLoopback() && !member.Worker() {
		return Remedy{run("skegctl local start %s --dir %s", member.Name, d.LocalDir), "start " + member.Name}
	}
	return Remedy{"systemctl start skegd", fmt.Sprintf("on %s (%s), once the machine is up", member.Name, member.Address)}
}

func removeNode(node string) Remedy {
	return Remedy{run("skegctl node remove %s", node), "if it is gone for good"}
}

func askNode(node string) Remedy {
	return Remedy{run("skegctl health -n %s", node), "what that node sees"}
}

func askDirectly(other records.Member, self string) Remedy {
	return Remedy{run("skegctl health -e %s", other.Address.String()), "if " + other.Name + " answers, " + self + " may only be cut off, and needs no restore"}
}

func daemonLog(node string) Remedy {
	return Remedy{run("skegctl logs skegd -n %s --tail 20", node), "what its daemon is doing"}
}

func showCertificates(node string) Remedy {
	return Remedy{run("skegctl certs -n %s", node), "how much time is left"}
}

func awaitHealth() Remedy { return Remedy{"skegctl health --wait 5m", "wait for it"} }

// Components.

func componentLog(node string, name config.ComponentName) Remedy {
	return Remedy{run("skegctl logs %s -n %s --tail 20", string(name), node), "the end of its log"}
}

func findListener(node, port string) Remedy {
	return Remedy{run("ss -ltnp sport = :%s", port), "on " + node + ": stop the program that this names"}
}

func listAddresses(node string) Remedy {
	return Remedy{"ip address", "on " + node + ": give the machine its address back"}
}

func showInterfaces(node string) Remedy {
	return Remedy{"ip address", "on " + node + ": its interfaces and their subnets"}
}

func restartBalancers() Remedy {
	return Remedy{"skegctl rollout restart balancer", "if this stays: run the balancers from the current skegd"}
}

func resetNode(node string) Remedy {
	return Remedy{"skegd reset", "on " + node + ", if it does not stop by itself"}
}

func startRuntime(node string) Remedy { return Remedy{"systemctl restart containerd", "on " + node} }

func tryEndpoint(endpoint, purpose string) Remedy {
	return Remedy{run("curl -k %s", strings.TrimSuffix(endpoint, "/")+"/readyz"), purpose}
}

func showEndpointCertificate(endpoint string) Remedy {
	return Remedy{run("curl -kv %s", endpoint), "whose certificate it shows"}
}

// etcd.

func showMembers() Remedy {
	return Remedy{"skegctl etcd members", "which members answer, and who leads"}
}

func showSizes() Remedy {
	return Remedy{"skegctl etcd members", "how much is in use; skeg compacts and defragments by itself"}
}

func raiseQuota(node string) Remedy {
	return Remedy{
		run("skegctl patch --local -n %s -p %s", node, "{overrides: {etcd: {extraArgs: {quota-backend-bytes: 17179869184}}}}"),
		"on each node, if the data itself is too large",
	}
}

func dropMember(node string) Remedy {
	return Remedy{run("skegctl node remove %s", node), "then reset the machine, and join it again"}
}

func rebuild(node string) Remedy {
	return Remedy{run("skegctl etcd rebuild %s", node), "replace its data with the other members'"}
}

func showMembersFrom(node string) Remedy {
	return Remedy{run("skegctl etcd members -n %s", node), "what that node's etcd takes for the cluster"}
}

func saveSnapshot(node string) Remedy {
	return Remedy{run("skegctl etcd snapshot FILE -n %s", node), "if they are gone for good: save what is left"}
}

func restore(node string) Remedy {
	return Remedy{run("skegctl etcd restore FILE -n %s", node), "the last resort: begin again from a snapshot"}
}

// Rollouts.

func follow() Remedy      { return Remedy{"skegctl rollout status --wait", "follow it"} }
func showSteps() Remedy   { return Remedy{"skegctl rollout status", "its steps"} }
func showFailure() Remedy { return Remedy{"skegctl rollout status", "the failure, with its log"} }
func resume() Remedy      { return Remedy{"skegctl rollout resume", "go on"} }
func retryStep() Remedy {
	return Remedy{"skegctl rollout resume", "try again, once the cause is fixed"}
}

func retryRewrite() Remedy {
	return Remedy{"skegctl rollout rewrite", "try again, once the cause is fixed or the objects are deleted"}
}

func abort(good int64) Remedy {
	return Remedy{"skegctl rollout abort", fmt.Sprintf("go back to revision %d", good)}
}

// Add-ons.

func showObjects(addon string) Remedy {
	return Remedy{run("skegctl get manifeststatuses %s -o yaml", addon), "every object's result"}
}

func describePod(namespace, name string) Remedy {
	return Remedy{run("kubectl -n %s describe pod %s", namespace, name), "its events"}
}

func podLog(namespace, name string) Remedy {
	return Remedy{run("kubectl -n %s logs %s --tail 20", namespace, name), "the end of its log"}
}

func describeWorkload(ref resources.ObjectRef) Remedy {
	return Remedy{run("kubectl -n %s describe %s %s", ref.Namespace, strings.ToLower(ref.Kind), ref.Name), "why it has no pod"}
}

func applyCorrection(file string, line int) Remedy {
	return Remedy{"skegctl apply -f FILE", fmt.Sprintf("your configuration, once %s:%d is corrected", file, line)}
}

func adopt(addon string) Remedy {
	return Remedy{run("skegctl patch -p %s", fmt.Sprintf("{addons: [{name: %q, adopt: true}]}", addon)), "take over the objects that exist already"}
}
