package kubeletcert

import (
	"context"
	"net/netip"
	"slices"

	"go.uber.org/zap"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/kubeapi"
)

// Member is a node that belongs to the cluster.
type Member struct {
	ID, Name string
	Address  netip.Addr
}

type signingRequest = certificatesv1.CertificateSigningRequest

// Approve approves the kubelet signing requests that match one of the latest members. It leaves the rest pending, logs
// why, and looks at them again when the members change. It returns nil when ctx ends.
func (c *Client) Approve(ctx context.Context, members <-chan []Member, log *zap.Logger) error {
	query := kubeapi.Query[*signingRequest]{Trim: trimRequest}
	kubeapi.Converge(ctx, c.api.SigningRequests, query, members, log, func(ctx context.Context, csr *signingRequest, members []Member) (string, error) {
		if decided(csr) {
			return "", nil
		}
		if err := judge(csr.Spec, members); err != nil {
			return "leaving a signing request pending: " + err.Error(), nil
		}
		csr = csr.DeepCopy()
		csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
			Reason: "SkegMember", Message: "The request matches a member of the cluster.",
		})
		_, err := c.api.SigningRequests.Update(ctx, csr, "approval")
		if err == nil {
			log.Info("approved a signing request", zap.String("name", csr.Name), zap.String("signer", csr.Spec.SignerName), zap.String("user", csr.Spec.Username))
		}
		return "", err
	})
	return nil
}

func decided(csr *signingRequest) bool {
	return slices.ContainsFunc(csr.Status.Conditions, func(c certificatesv1.CertificateSigningRequestCondition) bool {
		return c.Type == certificatesv1.CertificateApproved || c.Type == certificatesv1.CertificateDenied || c.Type == certificatesv1.CertificateFailed
	})
}

// trimRequest keeps a pending request whole, because its approval sends it back.
func trimRequest(csr *signingRequest) *signingRequest {
	if !decided(csr) {
		return csr
	}
	return &signingRequest{ObjectMeta: kubeapi.Identity(csr), Status: certificatesv1.CertificateSigningRequestStatus{Conditions: csr.Status.Conditions}}
}
