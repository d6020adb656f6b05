package server

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/addon"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/credential"
	"github.com/skeg-project/skeg/internal/pki"
	"github.com/skeg-project/skeg/internal/plan"
	"github.com/skeg-project/skeg/internal/probation"
	"github.com/skeg-project/skeg/internal/rollout"
	"github.com/skeg-project/skeg/internal/store"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const (
	// healthRecheck is for what no view tells of: this node's own services, and the answers to direct probes.
	healthRecheck = 200 * time.Millisecond
	pingTimeout   = 3 * time.Second
	// caNotice is how long before its end a CA is warned of.
	caNotice = 365 * 24 * time.Hour
)

func (s *server) Health(ctx context.Context, request *skegv1.HealthRequest) (*skegv1.HealthResponse, error) {
	deadline := time.Now().Add(request.GetWait().AsDuration())
	for {
		view, changed := s.Store.Latest()
		last := !time.Now().Before(deadline)
		d := s.diagnose(ctx, view, last)
		if last || len(d.Problems) == 0 || slices.ContainsFunc(d.Problems, (*skegv1.Problem).GetCrashing) {
			return d.HealthResponse, nil
		}
		select {
		case <-changed:
		case <-time.After(min(healthRecheck, time.Until(deadline))):
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.running.Done():
			return nil, store.ErrUnreachable
		}
	}
}

type diagnosis struct {
	*skegv1.HealthResponse
	censor
}

func (d diagnosis) problem(node, subject, message string, crashing bool) {
	if !slices.ContainsFunc(d.Problems, func(p *skegv1.Problem) bool { return p.GetNode() == node && p.GetSubject() == subject }) {
		d.Problems = append(d.Problems, &skegv1.Problem{Node: node, Subject: subject, Message: message, Crashing: crashing})
	}
}

func (d diagnosis) warn(node, subject, message string) {
	d.Warnings = append(d.Warnings, &skegv1.Problem{Node: node, Subject: subject, Message: message})
}

// diagnose reads what the nodes have reported. Reports lag, so before it calls all well, or if thorough, it asks too.
func (s *server) diagnose(ctx context.Context, view *store.View, thorough bool) diagnosis {
	known := s.known(ctx)
	d := diagnosis{&skegv1.HealthResponse{Revision: known.Head.Number}, censorOf(ctx)}
	for _, name := range slices.Sorted(maps.Keys(known.Members)) {
		if !known.Members[name].Former {
			d.Nodes = append(d.Nodes, name)
		}
	}
	s.diagnoseSelf(ctx, d)
	d.expiries(s.Seed.Roots, callerOf(ctx).credential, time.Now())
	if view == nil || view.Head == nil || !s.linked(ctx) {
		// An etcd that is over its quota grants no lease, which looks just like lost quorum.
		if thorough && s.diagnoseEtcd(ctx, d) {
			return d
		}
		d.problem("", "etcd", "it has no quorum, or "+s.self.Name+" cannot reach it; see `skegctl etcd members`", false)
		return d
	}
	view = d.view(view)
	d.nodes(view)
	d.rollout(view)
	d.addons(view)
	if thorough || len(d.Problems) == 0 {
		s.diagnoseDirectly(ctx, view, d)
	}
	return d
}

func (s *server) diagnoseSelf(ctx context.Context, d diagnosis) {
	for _, name := range plan.Of(&s.self) {
		if service, _ := reconcile.Get[resources.ServiceSpec](ctx, s.State, name); !service.Healthy {
			d.problem(s.self.Name, string(name), cmp.Or(d.text(withhold, service.Reason), "starting"), service.Failures >= probation.CrashLoop)
		}
		if record, _ := reconcile.Get[unlisted.Probation](ctx, s.State, name); record.Rejected != nil {
			d.warn(s.self.Name, string(name), "its overrides in the Node document failed, and are not in force: "+d.text(withhold, record.Rejected.Failure.Reason))
		}
	}
	if backup, _ := reconcile.Current[unlisted.Backup](ctx, s.State); backup.Error != "" {
		d.warn(s.self.Name, "snapshots", d.text(withhold, backup.Error))
	}
	if err := s.audit.Failure(); err != nil {
		d.warn(s.self.Name, "audit log", "it cannot be written, so its entries go to skegd's own log: "+err.Error())
	}
}

// expiries warns of the certificates that skeg cannot renew by itself.
func (d diagnosis) expiries(roots pki.Roots, own credential.Credential, now time.Time) {
	cas := map[pki.Name]pki.KeyPair{pki.CA: roots.Kubernetes, pki.FrontProxyCA: roots.FrontProxy, pki.EtcdCA: roots.Etcd, pki.SkegCA: roots.API}
	for _, name := range slices.Sorted(maps.Keys(cas)) {
		if ca, err := cas[name].Certificate(); err == nil && ca.NotAfter.Sub(now) < caNotice {
			d.warn("", "certificate "+string(name), "this CA expires on "+ca.NotAfter.Format(time.DateOnly)+", and skeg cannot replace it; move to a new cluster before then")
		}
	}
	if own.Ending(now) {
		d.warn("", "credential "+own.ID, "yours expires at "+own.Expires.Format(time.RFC3339)+"; an admin can issue another with `skegctl credentials`")
	}
}

func (d diagnosis) nodes(view *store.View) {
	for _, member := range view.SortedMembers() {
		switch {
		case member.Former && view.Holders[store.Presence(member.Name)] == "":
			d.warn(member.Name, "skegd", "the node has not returned since the restore; start it, or run `skegctl node remove`")
		case member.Worker() && !view.Joined(member):
			d.problem(member.Name, "skegd", "the node has been admitted, and has not reported yet", false)
		case !view.Joined(member):
			d.problem(member.Name, "skegd", "the node has been admitted, and has not joined etcd yet", false)
		case !view.Online[member.Name]:
			d.problem(member.Name, "skegd", "the node is down, or out of touch with etcd", false)
		default:
			if notice := view.Reports[member.Name].Fetch.Notice; notice != "" {
				d.warn(member.Name, "images", d.text(withhold, notice))
			}
			if why := view.Reports[member.Name].Unrenewed; why != "" {
				d.problem(member.Name, "certificates", "they cannot be renewed: "+d.text(withhold, why), false)
			}
			for _, name := range member.Components() {
				if state := view.Reports[member.Name].Components[name]; !state.Healthy {
					d.problem(member.Name, string(name), d.text(withhold, state.Reason), state.Crashing)
				}
			}
		}
	}
}

func (d diagnosis) rollout(view *store.View) {
	r := rollout.Of(view, time.Time{})
	pending := rollout.Remaining(view)
	if r.Phase != resources.PhaseComplete {
		d.problem("", "rollout", strings.TrimSuffix(fmt.Sprintf("revision %d is %s: %s", r.Revision, r.Phase, r.Reason), ": "), false)
	} else if len(pending) > 0 {
		d.problem(pending[0].Node, "rollout", "the node has yet to catch up", false)
	}
	if undone, ok := view.Rollouts[view.Head.Undoes]; ok && undone.Failure != nil {
		d.warn("", "rollout", fmt.Sprintf("revision %d was rolled back: %s", undone.Revision, undone.Reason))
	}
}

// needRoutes are the kinds that make an API server call a pod.
var needRoutes = []string{"APIService", "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}

func (d diagnosis) addons(view *store.View) {
	sources := addon.Sources(&view.Head.Config, view.Baseline.Builtins)
	unrouted := slices.ContainsFunc(view.ControlPlane(), func(m store.Member) bool { return !m.Kubelet })
	for _, name := range slices.Sorted(maps.Keys(sources)) {
		subject := "add-on " + name
		if progress, settled := addonProgress(view, name, sources[name]); !settled {
			d.problem("", subject, "it is being applied", false)
		} else if problems := progress.GetProblems(); len(problems) > 0 {
			d.problem("", subject, fmt.Sprintf("%d failed, among them %s", progress.GetFailed(), problems[0]), false)
		}
		objects := view.Statuses[name].Objects
		if n := slices.IndexFunc(objects, func(o resources.ObjectStatus) bool { return slices.Contains(needRoutes, o.Kind) }); unrouted && n >= 0 {
			d.warn("", subject, objects[n].String()+" may need a route from the API servers to pods, which the process executor does not provide")
		}
	}
}

func (s *server) diagnoseDirectly(ctx context.Context, view *store.View, d diagnosis) {
	var mu sync.Mutex
	var asking sync.WaitGroup
	ask := func(node, subject string, question func() error) {
		asking.Go(func() {
			if err := question(); err != nil {
				mu.Lock()
				defer mu.Unlock()
				d.problem(node, subject, d.text(ownWords, err.Error()), false)
			}
		})
	}
	for _, member := range view.ControlPlane() {
		if !view.Online[member.Name] {
			continue
		}
		ask(member.Name, "skegd", func() error { return s.ping(ctx, member) })
		for _, name := range plan.Components {
			ask(member.Name, string(name), func() error { return s.Clients.Ready(ctx, name, member.Address) })
		}
	}
	asking.Wait()
	s.diagnoseEtcd(ctx, d)
	slices.SortStableFunc(d.Problems, func(a, b *skegv1.Problem) int { return cmp.Compare(a.GetNode(), b.GetNode()) })
}

func (s *server) diagnoseEtcd(ctx context.Context, d diagnosis) (alarmed bool) {
	members, err := s.etcdMembers(ctx)
	if err != nil {
		d.problem("", "etcd", err.Error(), false)
	}
	for _, member := range members {
		if len(member.Alarms) > 0 {
			alarmed = true
			d.problem(member.Name, "etcd alarm", strings.Join(member.Alarms, ", "), false)
		}
	}
	if len(members) == 2 {
		d.warn("", string(config.ComponentEtcd), "two members survive the loss of neither, and neither can be restarted; add a third")
	}
	return alarmed
}

func (s *server) ping(ctx context.Context, member store.Member) error {
	if member.Name == s.self.Name {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if _, err := s.forwardUnary(ctx, member, skegv1.ClusterService_Version_FullMethodName, &skegv1.VersionRequest{}); err != nil {
		return fmt.Errorf("it does not answer at %s", member.Address)
	}
	return nil
}
