package server

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"unicode/utf8"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/addons/submit"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/pkg/reference"
	"github.com/skeg-project/skeg/pkg/config"
)

var (
	requestIDPattern = regexp.MustCompile(`^[\x21-\x7e]{0,128}$`)
	digestPattern    = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)
)

func (s *server) Change(ctx context.Context, request *skegv1.ChangeRequest) (*skegv1.ChangeResponse, error) {
	if !requestIDPattern.MatchString(request.GetRequestId()) {
		return nil, invalid("a request ID is at most 128 printable ASCII characters")
	}
	if message := request.GetMessage(); len(message) > maxMessage || !utf8.ValidString(message) {
		return nil, invalid("a message is at most %d bytes of UTF-8 text; nothing was changed", maxMessage)
	}
	if isPlanner(ctx) {
		return s.planRestricted(ctx, request)
	}
	response, err := s.tryChange(ctx, request)
	if !errors.Is(err, store.ErrStale) {
		return response, err
	}
	// Another change was committed first. Draft this one again on top of it, so that neither is lost.
	s.retrying.Lock()
	defer s.retrying.Unlock()
	for errors.Is(err, store.ErrStale) && ctx.Err() == nil {
		response, err = s.tryChange(ctx, request)
	}
	return response, err
}

func (s *server) tryChange(ctx context.Context, request *skegv1.ChangeRequest) (*skegv1.ChangeResponse, error) {
	state, served, err := s.Store.CurrentFor(ctx, request.GetRequestId())
	if err != nil {
		return nil, err
	}
	if served != 0 {
		return s.replay(ctx, served)
	}
	if err := checkExpected(state, request); err != nil {
		return nil, err
	}
	if request.GetAbort() {
		return s.abort(ctx, state, request)
	}

	wanted, err := s.draftRequest(ctx, state, request)
	if err != nil {
		return nil, err
	}
	draft, err := s.Drafter.Draft(ctx, state, wanted)
	if err != nil {
		return nil, err
	}
	response := describeDraft(state, draft)
	switch {
	case len(draft.Needs) > 0:
		return response, nil
	case request.GetDryRun():
		return response, s.preview(ctx, state, draft, nil, response)
	case draft.Revision == nil:
		return response, nil
	}
	if redirectsBackups(state.Head, draft.Revision) {
		if err := s.admitToKeys(callOf(ctx)); err != nil {
			return nil, err
		}
	}
	if draft.Keys != nil {
		if err := s.proposeKeys(ctx, state, *draft.Keys); err != nil {
			return nil, err
		}
	}
	draft.Revision.RequestID, draft.Revision.Message, response.Revision = request.GetRequestId(), request.GetMessage(), draft.Revision.Number
	if err := s.Store.Commit(ctx, state, draft.Revision); err != nil {
		return nil, err
	}
	s.Log.Info("wrote a revision",
		zap.Int64("revision", draft.Revision.Number), zap.String("author", draft.Revision.Author), zap.String("note", draft.Revision.Note))
	response.Warnings = append(response.Warnings, s.tryNewChecks(ctx, state, draft.Revision)...)
	return response, nil
}

func checkExpected(state *records.ClusterState, request *skegv1.ChangeRequest) error {
	if expected := request.GetExpectedRevision(); expected != 0 && expected != state.Head.Number {
		return status.Errorf(codes.Aborted, "the revision moved: it is %d, by %s, not %d; nothing was changed", state.Head.Number, state.Head.Author, expected)
	}
	return nil
}

func (s *server) draftRequest(ctx context.Context, state *records.ClusterState, request *skegv1.ChangeRequest) (change.Request, error) {
	edit, err := editOf(request)
	if request.GetRotate() != nil {
		edit, err = s.rotationEdit(ctx, state, request)
	}
	if err != nil {
		return change.Request{}, err
	}
	contents := map[string]config.Digest{}
	for name, digest := range request.GetContents() {
		if !digestPattern.MatchString(digest) {
			return change.Request{}, invalid("add-on %q: %q is not a digest", name, digest)
		}
		contents[name] = config.Digest(digest)
	}
	return change.Request{
		Edit: edit, Author: callerOf(ctx).name, SkipPreflight: request.GetSkipPreflight(), Contents: contents, Keys: s.Keyring.Keys().Sets[0],
	}, nil
}

func editOf(request *skegv1.ChangeRequest) (change.Edit, error) {
	switch kind := request.GetChange().(type) {
	case *skegv1.ChangeRequest_Apply:
		return change.Apply(sourceOf(kind.Apply)), nil
	case *skegv1.ChangeRequest_Patch:
		return change.Patch(sourceOf(kind.Patch)), nil
	case *skegv1.ChangeRequest_Upgrade:
		version, err := config.ParseVersion(kind.Upgrade)
		if err != nil {
			return nil, invalid("%v", err)
		}
		return change.Upgrade{To: version, HoldKubelets: request.GetHoldKubelets()}, nil
	case *skegv1.ChangeRequest_Rollback:
		return change.Rollback(kind.Rollback), nil
	case *skegv1.ChangeRequest_Restart:
		return change.Restart(kind.Restart), nil
	case *skegv1.ChangeRequest_Rewrite:
		return change.Rewrite{}, nil
	case *skegv1.ChangeRequest_Reboot:
		reboot := kind.Reboot
		return change.Reboot{Nodes: reboot.GetNodes(), Pool: reboot.GetPool(), All: reboot.GetAll(), IfRequired: reboot.GetIfRequired()}, nil
	default:
		return nil, invalid("the request names no change")
	}
}

func sourceOf(document *skegv1.Document) configdoc.Source {
	values := map[reference.Reference]string{}
	for _, read := range document.GetReferenced() {
		values[reference.Reference{FromFile: read.GetFromFile(), FromEnv: read.GetFromEnv()}] = read.GetValue()
	}
	return configdoc.Source{Name: document.GetName(), Text: document.GetText(), Line: int(document.GetLineOffset()), Values: values}
}

func describeDraft(state *records.ClusterState, draft change.Draft) *skegv1.ChangeResponse {
	response := &skegv1.ChangeResponse{Revision: state.Head.Number, Changed: draft.Revision != nil, Addons: draft.Addons, Warnings: draft.Warnings}
	for _, addon := range draft.Needs {
		response.Needs = append(response.Needs, submit.SourceOf(addon))
	}
	for _, version := range draft.Route {
		response.Versions = append(response.Versions, version.String())
	}
	return response
}

// replay answers a request whose ID has been served before. The add-ons that it touched are not recorded, so the response names
// all add-ons.
func (s *server) replay(ctx context.Context, number int64) (*skegv1.ChangeResponse, error) {
	revision, err := s.Store.Revision(ctx, number)
	if err != nil {
		return nil, err
	}
	response := &skegv1.ChangeResponse{Revision: number, Changed: true}
	for _, addon := range revision.Config.Addons {
		response.Addons = append(response.Addons, addon.Name)
	}
	// The client of an upgrade that soaks waits for all of it.
	if before, err := s.Store.Revision(ctx, number-1); err == nil && revision.Soaks() && !slices.Equal(rollout.Versions(before), rollout.Versions(revision)) {
		for _, version := range rollout.Versions(revision) {
			response.Versions = append(response.Versions, version.String())
		}
	}
	return response, nil
}
