package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/durationpb"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/proc"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	// longWait bounds a wait for the cluster. It is no measure of speed.
	longWait = 5 * time.Minute
	// callTimeout is shorter than some faults, so that some outcomes are unknown.
	callTimeout = 4 * time.Second
	pollStep    = 100 * time.Millisecond
)

// foreignFiles are an operator's, in directories that skeg tidies.
var foreignFiles = []string{"snapshots/mine.tar", "bin/mine/notes", "pki/mine.crt", "epoch-1/run/kube-scheduler/files/mine"}

// run is a job in progress.
type run struct {
	Job
	patience time.Duration
	nodes    []*node
	// api uses any node, and each of clients only one.
	api        *client.Client
	clients    map[*node]*client.Client
	kubeconfig *rest.Config
	configMaps typedcorev1.ConfigMapInterface

	mu      sync.Mutex
	history History
	running map[proc.ID]int // indexes of history.Processes
	holders map[string]string
}

// play runs a scenario. It keeps the lock on the history that it returns, since the observers never stop.
func play(job Job) *History {
	s := job.Scenario
	r := &run{Job: job, patience: longWait, running: map[proc.ID]int{}, holders: map[string]string{}, clients: map[*node]*client.Client{}}
	r.history.Secrets = map[string]string{"the value of a Secret": secretValue, "the value of a variable": secretEnv}
	r.history.Texts = map[string]string{}
	for n := range nodeCount {
		r.nodes = append(r.nodes, newNode(job, n+1))
	}
	go func() {
		for range time.Tick(scanEvery) {
			r.scan()
		}
	}()
	r.found()
	r.plant()
	r.patience = cmp.Or(s.Patience, longWait)

	if len(s.Calm) > 0 {
		r.calm(s.Calm)
	}
	for _, c := range s.Settled {
		r.change(c)
		r.converge()
	}
	var storm sync.WaitGroup
	for _, c := range s.Changes {
		storm.Go(func() { time.Sleep(c.At); r.change(c) })
	}
	var faults sync.WaitGroup
	for _, f := range s.Faults {
		faults.Go(func() { time.Sleep(f.At); r.inject(f) })
	}
	if faults.Wait(); s.Blackout != 0 {
		r.blackout(r.nodes[s.Blackout-1])
	}
	storm.Wait()
	r.finish()
	return &r.history
}

func (r *run) record(add func(*History)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	add(&r.history)
}

// note records text that skeg has shown.
func (r *run) note(where, text string) { r.record(func(h *History) { h.Texts[where] += text + "\n" }) }

func briefly() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), callTimeout)
}

// within waits for a state, and reports whether it was reached.
func within(limit time.Duration, reached func() bool) bool {
	for deadline := time.Now().Add(limit); !reached(); time.Sleep(pollStep) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// insist repeats a call until it succeeds, and returns its last error if it never does.
func (r *run) insist(call func(context.Context) error) (err error) {
	within(r.patience, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		err = call(ctx)
		return err == nil
	})
	return err
}

func (r *run) auditLog() string { return filepath.Join(r.Dir, "audit.log") }

// ctl runs skegctl until it succeeds, and returns its standard output.
func (r *run) ctl(args ...string) (output string) {
	must(r.insist(func(ctx context.Context) error {
		command := exec.CommandContext(ctx, r.Skegctl, append([]string{"--skegconfig", r.nodes[0].path("skegconfig")}, args...)...)
		var complaint strings.Builder
		command.Stderr = &complaint
		data, err := command.Output()
		if output = string(data); err != nil {
			return fmt.Errorf("%s: %w: %s", command, err, &complaint)
		}
		return nil
	}))
	return output
}

// found makes the cluster as an operator does.
func (r *run) found() {
	first := r.nodes[0]
	enrol := func(n *node, document string, args ...string) {
		command := n.command(r.Skegd, append(args, "--state-dir", n.disk, "-f", "-")...)
		command.Stdin = strings.NewReader(document)
		execute(command)
		n.startDaemon()
	}
	// The API servers append to one file only if it exists.
	must(os.WriteFile(r.auditLog(), nil, 0o600))
	enrol(first, firstDocument(r.Scenario.Version, first.address, r.auditLog())+"---\n"+first.document(), "init")
	for _, n := range r.nodes[1:] {
		enrol(n, n.document(), "join", strings.TrimSpace(r.ctl("token", "create", "--role", "controlplane")))
	}

	credentials := got(got(client.LoadConfig(first.path("skegconfig"))).Current())
	var all []string
	for _, n := range r.nodes {
		credentials.Endpoints, all = []string{n.address}, append(all, n.address)
		r.clients[n] = got(client.New(credentials))
	}
	credentials.Endpoints = all
	r.api = got(client.New(credentials))
	r.watchResources()
	if problems := r.converge(); len(problems) > 0 {
		panic(fmt.Sprint("the new cluster did not become healthy: ", problems))
	}
	r.kubeconfig = got(clientcmd.RESTConfigFromKubeConfig([]byte(r.ctl("kubeconfig"))))
	r.configMaps = got(typedcorev1.NewForConfig(r.kubeconfig)).ConfigMaps(metav1.NamespaceDefault)
}

// plant leaves things about that are not skeg's, and tempts it to show its secrets.
func (r *run) plant() {
	for _, name := range []string{adoptedObject, foreignObject} {
		got(r.configMaps.Create(context.Background(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))
	}
	for _, n := range r.nodes {
		for _, name := range foreignFiles {
			must(os.MkdirAll(filepath.Dir(n.path(name)), 0o700))
			must(os.WriteFile(n.path(name), []byte("mine"), 0o600))
		}
		r.record(func(h *History) { h.readKeys(n) })
	}
	belongings, _, err := r.survey()
	must(err)
	r.record(func(h *History) { h.Before = belongings })
	preview := Change{Write: Settings{Token: 1, Objects: objects(1), Marks: map[config.ComponentName]int{config.ComponentScheduler: 1}}}
	r.note("a dry run", r.ctl("patch", "--dry-run", "-p", string(preview.patch())))
}

// survey identifies what skeg must not delete, with "" for what is gone, and reads the add-ons' ConfigMaps.
func (r *run) survey() (belongings, values map[string]string, err error) {
	err = r.insist(func(ctx context.Context) error {
		belongings, values = map[string]string{"ConfigMap " + adoptedObject: "", "ConfigMap " + foreignObject: "", "ConfigMap " + constantObject: ""}, map[string]string{}
		list, err := r.configMaps.List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		for _, item := range list.Items {
			if _, lasting := belongings["ConfigMap "+item.Name]; lasting {
				belongings["ConfigMap "+item.Name] = string(item.UID)
			}
			values[item.Name] = item.Data["key"]
		}
		etcd, err := r.api.Cluster().EtcdMembers(ctx, &skegv1.EtcdMembersRequest{})
		for _, n := range r.nodes {
			member, _ := find(etcd.GetMembers(), func(m *skegv1.EtcdMember) bool { return m.GetName() == n.name })
			belongings["the etcd member "+n.name] = member.GetId()
			for _, name := range foreignFiles {
				data, _ := os.ReadFile(n.path(name))
				belongings[n.name+"'s "+name] = string(data)
			}
		}
		return err
	})
	return belongings, values, err
}

// calm afflicts daemons while nothing else goes on, and waits until the new ones have taken everything over.
func (r *run) calm(faults []Injection) {
	calm := Calm{Span: Span{From: time.Now()}}
	stop := r.probeKubernetes(&calm)
	r.ctl("patch", "-p", string(Change{Write: Settings{Token: firstToken}}.patch()))
	for _, f := range faults {
		r.inject(f)
	}
	r.converge()
	stop()
	calm.To = time.Now()
	r.record(func(h *History) { h.Calms = append(h.Calms, calm) })
}

// converge waits until every node calls the cluster healthy at the newest revision, and returns what is wrong if they
// never do. A fault can fail a rollback, which then asks a person to resume it: that is the only help it gives.
func (r *run) converge() (problems []string) {
	resumptions := 3
	within(r.patience, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if problems = r.diagnose(ctx); len(problems) == 0 {
			return true
		}
		rollouts, _ := client.List[resources.RolloutSpec](ctx, r.api)
		if resumptions > 0 && slices.ContainsFunc(rollouts, func(o *resources.Rollout) bool { return stopped(o.Value()) && o.Value().Revision == r.read(r.api) }) {
			resumptions--
			_, err := r.api.Cluster().Steer(ctx, &skegv1.SteerRequest{Action: skegv1.SteerAction_STEER_ACTION_RESUME})
			r.note("resumptions", fmt.Sprint(clock(time.Now()), problems, err))
		}
		return false
	})
	return problems
}

func (r *run) diagnose(ctx context.Context) (problems []string) {
	for _, n := range r.nodes {
		health, err := r.clients[n].Cluster().Health(ctx, &skegv1.HealthRequest{Wait: durationpb.New(time.Second)})
		r.note("health", fmt.Sprint(clock(time.Now()), " ", health))
		if err != nil {
			return []string{n.name + ": " + err.Error()}
		}
		for _, p := range health.GetProblems() {
			problems = append(problems, fmt.Sprintf("%s %s: %s", p.GetNode(), p.GetSubject(), p.GetMessage()))
		}
		if len(problems) == 0 && health.GetRevision() != r.read(r.api) {
			problems = []string{n.name + " is not at the newest revision"}
		}
		if len(problems) > 0 {
			break
		}
	}
	return problems
}

// finish lets the cluster converge, reads where it has ended up, and takes the lock for good.
func (r *run) finish() {
	problems := r.converge()
	if len(problems) > 0 {
		r.patience = callTimeout
	}
	revisions, revisionsErr := r.revisions()
	// Health does not wait for the repair of a late write, nor does a watch keep step with it.
	var belongings, values map[string]string
	var surveyErr error
	within(min(r.patience, time.Minute), func() bool {
		belongings, values, surveyErr = r.survey()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.history.Revisions, r.history.Objects = revisions, values
		head := r.history.head()
		return len(r.history.astray()) == 0 && slices.ContainsFunc(r.history.Rollouts, func(o resources.RolloutSpec) bool {
			return o.Revision == head.Number && o.Phase == resources.PhaseComplete
		})
	})
	for _, err := range []error{revisionsErr, surveyErr} {
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	if len(problems) == 0 {
		r.note("skegctl history", r.ctl("history"))
	}

	r.scan()
	r.mu.Lock()
	h := &r.history
	if h.Problems = problems; surveyErr == nil {
		h.After = belongings
	}
	for _, n := range r.nodes {
		signalAll(n.pids(), unix.SIGSTOP)
	}
	for _, n := range r.nodes {
		n.powerOff()
		h.readKeys(n)
		h.readLogs(n)
	}
	h.readAudit(r.auditLog(), r.nodes)
}

func (r *run) revisions() (all []Revision, err error) {
	var newest int64
	if !within(r.patience, func() bool { newest = r.read(r.api); return newest != 0 }) {
		return nil, errors.New("the revisions cannot be listed")
	}
	for number := range newest {
		if err := r.insist(func(ctx context.Context) error {
			stored, err := r.api.Cluster().GetConfig(ctx, &skegv1.GetConfigRequest{Revision: number + 1})
			if err == nil {
				all = append(all, Revision{settingsIn(stored.GetText()), stored.GetNumber(), stored.GetTime().AsTime(), stored.GetAuthor() == "skeg"})
			}
			return err
		}); err != nil {
			return nil, err
		}
	}
	return all, nil
}
