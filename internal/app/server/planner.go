package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/addons/apply"
	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
)

func isPlanner(ctx context.Context) bool { return callerOf(ctx).role == rolePlanner }

// checkDryRun refuses a planner's request that could change something.
func (c caller) checkDryRun(request any) error {
	if c.role != rolePlanner {
		return nil
	}
	if r, ok := request.(*skegv1.ChangeRequest); ok && r.GetAbort() {
		return c.allowed(rule{roles: admins}, "abort a rollout")
	}
	if r, ok := request.(interface{ GetDryRun() bool }); ok && !r.GetDryRun() {
		return c.allowed(rule{roles: admins}, "make a change that is not a dry run")
	}
	return nil
}

// awaitTurn limits how many plans, lookups and uploads a node serves for planners at once, because each can take much memory.
// The turn lasts until the handler returns.
func (s *server) awaitTurn(ctx context.Context) error {
	select {
	case s.plannerTurns <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	c := callOf(ctx)
	timer := time.AfterFunc(plannerTimeout, func() { c.end(context.DeadlineExceeded) })
	c.endTurn = func() {
		timer.Stop()
		<-s.plannerTurns
	}
	return nil
}

// restrictedPlan is a planner's dry run. It runs on the real configuration and objects, so that it finds the same changes as an
// admin's. Two rules keep the stored secrets in: the planner's patches cannot read or move a stored value (see vet.go), and
// the reply leaves out any text that could quote one.
type restrictedPlan struct {
	server  *server
	head    *records.Revision
	edit    change.Edit
	request *skegv1.ChangeRequest
	// uploads are the caller's own. drafter has a loader of its own, so that nothing can be applied from them.
	uploads map[config.Digest][]byte
	drafter *change.Drafter
	// own holds the add-ons whose contents and patches have nothing that is hidden from the planner.
	own map[string]bool
}

func (s *server) planRestricted(ctx context.Context, request *skegv1.ChangeRequest) (*skegv1.ChangeResponse, error) {
	state, err := s.Store.Current(ctx) // the request ID is not looked up, so that it tells nothing about earlier requests
	if err != nil {
		return nil, err
	}
	if err := checkExpected(state, request); err != nil {
		return nil, err
	}
	wanted, err := s.draftRequest(ctx, state, request)
	if err != nil {
		return nil, err
	}
	if patch, ok := wanted.Edit.(change.Patch); ok {
		if err := vetPatch(configdoc.Source(patch)); err != nil {
			return nil, err
		}
	}
	p := &restrictedPlan{
		server: s, head: state.Head, edit: wanted.Edit, request: request,
		uploads: s.uploads.of(callerOf(ctx).credential.ID, time.Now()), own: map[string]bool{},
	}
	p.drafter = s.Drafter.Restricted(source.NewLoader(p.contents), p.vet)
	draft, err := p.drafter.Draft(ctx, state, wanted)
	if err != nil {
		return nil, p.redactError(err)
	}
	response := describeDraft(state, draft)
	if len(draft.Needs) > 0 {
		err = p.vetNeeds(draft.Needs)
	} else {
		err = s.preview(ctx, state, draft, p, response)
	}
	if err != nil {
		return nil, err
	}
	return response, nil
}

func (p *restrictedPlan) contents(ctx context.Context, digest config.Digest) ([]byte, error) {
	if data, uploaded := p.uploads[digest]; uploaded {
		return data, nil
	}
	return p.server.Store.Contents(ctx, digest)
}

// stored returns the head's add-on of this name, if the edit can keep parts of it. An Apply keeps none.
func (p *restrictedPlan) stored(name string) config.Addon {
	_, whole := p.edit.(change.Apply)
	i := slices.IndexFunc(p.head.Config.Addons, func(a config.Addon) bool { return a.Name == name })
	if whole || i < 0 {
		return config.Addon{}
	}
	return p.head.Config.Addons[i]
}

// vetNeeds refuses to send the planner a source with stored values, or with a stored URL that may hold a password.
func (p *restrictedPlan) vetNeeds(needs []config.Addon) error {
	secret := func(a config.Addon) bool {
		return len(a.Helm.Values) > 0 || strings.ContainsAny(a.URL+a.Helm.Repo, "@?#")
	}
	for _, addon := range needs {
		if secret(addon) && secret(p.stored(addon.Name)) {
			return invalid("add-on %s: a planner may not read its stored values or URL, so give the whole configuration to `skegctl plan -f`", addon.Name)
		}
	}
	return nil
}

// vet checks the add-ons that a revision changes, before the drafter does. The drafter would quote their errors.
func (p *restrictedPlan) vet(ctx context.Context, next *records.Revision) error {
	before, err := change.Sources(&p.head.Config, p.drafter.CA)
	if err != nil {
		return err
	}
	after, err := change.Sources(&next.Config, p.drafter.CA)
	if err != nil {
		return err
	}
	_, rollback := p.edit.(change.Rollback)
	for _, name := range slices.Sorted(maps.Keys(after)) {
		addon, old := after[name], before[name]
		if p.own[name] = !rollback && p.knows(addon.Addon, old.Addon); p.own[name] || addon.Inputs == old.Inputs {
			continue
		}
		if !rollback {
			if err := vetAddonPatches(addon.Addon, old.Addon); err != nil {
				return err
			}
		}
		spec, err := p.drafter.Loader.Load(ctx, addon)
		if err != nil {
			return err
		}
		if spec.Error != "" {
			return p.explainUnreadable(ctx, addon.Addon)
		}
	}
	return nil
}

// knows reports whether the planner has supplied, or may read, both the contents and the patches of an add-on.
func (p *restrictedPlan) knows(addon, old config.Addon) bool {
	_, whole := p.edit.(change.Apply)
	if !whole && len(addon.Patches) > 0 && len(old.Patches) > 0 {
		return false
	}
	if addon.Inline != "" {
		return p.stored(addon.Name).Inline != addon.Inline // the text of a built-in add-on is public
	}
	_, uploaded := p.uploads[addon.Digest]
	return uploaded
}

func (p *restrictedPlan) explainUnreadable(ctx context.Context, addon config.Addon) error {
	if addon.Inline == "" && addon.Digest != "" {
		switch _, err := p.contents(ctx, addon.Digest); {
		case !errors.Is(err, records.ErrNotFound):
		case p.request.GetContents()[addon.Name] == string(addon.Digest):
			// UNAVAILABLE makes the client try its other endpoints, one of which may have received the upload.
			return status.Errorf(codes.Unavailable, "add-on %s: %s does not have its contents; only the node that received a planner's upload "+
				"keeps it, for %s at most; run the command again", addon.Name, p.server.self.Name, uploadLifetime)
		default:
			return invalid("add-on %s: %v", addon.Name, err)
		}
	}
	return invalid("add-on %s: its contents cannot be read, or its patches do not fit them; the cause may quote a stored value %s", addon.Name, withheld)
}

// redactError hides the problems of an old revision, whose text is not the planner's. The problems of a patched document stay,
// because validation does not quote the fields that are masked.
func (p *restrictedPlan) redactError(err error) error {
	_, rollback := p.edit.(change.Rollback)
	bad, malformed := errors.AsType[*configdoc.Error](err)
	if !rollback || !malformed {
		return err
	}
	for i := range bad.Problems {
		bad.Problems[i].Message = "is refused " + withheld
	}
	return bad
}

// redactChange replaces an object's diff by the paths of the changed fields, and hides a reason that may quote a value.
func (p *restrictedPlan) redactChange(c apply.Change) apply.Change {
	fields := c.Outline.Fields
	if len(fields) > maxListedFields {
		fields = append(fields[:maxListedFields:maxListedFields], fmt.Sprintf("… and %d more", len(fields)-maxListedFields))
	}
	if c.Diff = ""; len(fields) > 0 {
		c.Diff = strings.Join(fields, "\n") + "\n"
	}
	switch {
	case c.Action != apply.Fail && c.Action != apply.Replace: // the other reasons are skeg's own words
	case p.own[c.Addon] && (c.Outline.QuotesOnlyManifest || c.Object.Kind == ""):
	case len(c.Outline.Invalid) > 0:
		c.Reason = "the API server refuses " + strings.Join(c.Outline.Invalid, ", ") + ": " + withheld
	default:
		c.Reason = withhold(c.Reason)
	}
	return c
}
