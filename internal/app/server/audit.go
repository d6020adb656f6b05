package server

import (
	"cmp"
	"fmt"
	"path"
	"strings"
	"time"

	cosiv1 "github.com/cosi-project/runtime/api/v1alpha1"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/audit"
)

// outcomeBegun marks the start of a stream, which may last for hours.
const outcomeBegun = "Begun"

func shortName(method string) string { return path.Base(method) }

// consider makes a call one for the audit log, if a rule says so.
func (c *call) consider(r rule) {
	c.audited = c.audited || r.audit == always || (r.audit == unmasked && c.role == roleAdmin)
}

// record writes a call's entry. Of errors it keeps only a refusal's text: others may quote the request.
func (s *server) record(c *call, outcome string) {
	if !c.audited && c.refusal == nil {
		return
	}
	if pace := c.pace(outcome); pace != "" && !s.auditPace.Take(pace, time.Now()) {
		s.audit.Skip()
		return
	}
	entry, err := s.audit.Write(audit.Entry{
		Name: c.name, Role: string(c.role), Credential: c.credential.ID, From: c.from.String(), Via: c.via,
		Call: shortName(c.method), Subject: c.subject, Outcome: outcome, Reason: status.Convert(c.refusal).Message(),
	})
	// The call goes ahead all the same: it may be the one that mends the node.
	if err != nil {
		s.Log.Warn("cannot write the audit log", zap.Error(err), zap.Any("entry", entry))
	}
}

// pace returns the allowance that an entry comes out of, so that only those trusted to write can push old entries out.
// It is empty if there is no limit.
func (c *call) pace(outcome string) string {
	served := outcome == codes.OK.String()
	switch {
	case c.credential.ID != "" && c.refusal == nil && !c.open():
		return ""
	case c.role != roleStranger:
		return c.client()
	case served:
		return "subject " + c.subject // it has proved a token or a key
	default:
		return string(roleStranger)
	}
}

// subjectOf says what a request is about. It takes only names and numbers, never a document or a secret.
func subjectOf(request any) string {
	switch r := request.(type) {
	case *cosiv1.GetRequest:
		return r.GetType() + " " + r.GetId()
	case *cosiv1.WatchRequest:
		return strings.TrimSpace(r.GetType() + " " + r.GetId())
	case *cosiv1.ListRequest:
		return r.GetType()
	case *skegv1.ChangeRequest:
		return changeSubject(r) + dryRun(r.GetDryRun())
	case *skegv1.ChangeNodeRequest:
		if r.GetPatch() != nil {
			return "patch" + dryRun(r.GetDryRun())
		}
		return "apply" + dryRun(r.GetDryRun())
	case *skegv1.SteerRequest:
		return strings.ToLower(strings.TrimPrefix(r.GetAction().String(), "STEER_ACTION_"))
	case *skegv1.LogsRequest:
		return r.GetComponent()
	case *skegv1.IssueCredentialRequest:
		return r.GetRole() + " " + cmp.Or(r.GetName(), r.GetRole())
	case *skegv1.RevokeCredentialRequest:
		return r.GetId()
	case *skegv1.CreateTokenRequest:
		return r.GetRole()
	case *skegv1.JoinRequest:
		return "token " + r.GetTokenId()
	case *skegv1.CordonRequest, *skegv1.UncordonRequest, *skegv1.DrainRequest, *skegv1.RemoveNodeRequest:
		return request.(interface{ GetNode() string }).GetNode()
	default:
		return ""
	}
}

func changeSubject(r *skegv1.ChangeRequest) string {
	switch change := r.GetChange().(type) {
	case *skegv1.ChangeRequest_Apply:
		return "apply"
	case *skegv1.ChangeRequest_Patch:
		return "patch"
	case *skegv1.ChangeRequest_Upgrade:
		return "upgrade to " + change.Upgrade
	case *skegv1.ChangeRequest_Rollback:
		return "rollback"
	case *skegv1.ChangeRequest_Abort:
		return "abort"
	case *skegv1.ChangeRequest_Restart:
		return "restart " + change.Restart
	default:
		return ""
	}
}

func dryRun(dry bool) string {
	if dry {
		return ", dry run"
	}
	return ""
}

// note adds to a call's subject what only its handler or its reply tells.
func (c *call) note(format string, args ...any) {
	c.subject = strings.TrimPrefix(c.subject+", "+fmt.Sprintf(format, args...), ", ")
}

func (c *call) noteReply(reply any) {
	switch r := reply.(type) {
	case *skegv1.Revision:
		c.note("revision %d", r.GetNumber())
	case *skegv1.SteerResponse:
		c.note("revision %d", r.GetRevision())
	case *skegv1.ChangeResponse:
		if !r.GetChanged() || len(r.GetNeeds()) > 0 {
			c.note("no change")
		} else {
			c.note("revision %d", r.GetRevision())
		}
	case *skegv1.ChangeNodeResponse:
		if r.GetFailure() != nil {
			c.note("failed and undone")
		}
	}
}
