package kubeletcert

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	nodePrefix      = "system:node:"
	nodesGroup      = "system:nodes"
	bootstrapPrefix = "system:bootstrap:"
)

type requestSpec = certificatesv1.CertificateSigningRequestSpec

// judge returns nil if a request is to be approved, and otherwise why not. The API server has filled in the user and the
// groups; all else is the requester's word.
func judge(spec requestSpec, members []Member) error {
	var check func(requestSpec, *x509.CertificateRequest, Member) error
	switch spec.SignerName {
	case certificatesv1.KubeAPIServerClientKubeletSignerName:
		check = checkClient
	case certificatesv1.KubeletServingSignerName:
		check = checkServing
	default:
		return fmt.Errorf("its signer %q is not one for kubelets", spec.SignerName)
	}
	request, err := parse(spec.Request)
	if err != nil {
		return fmt.Errorf("it cannot be read: %w", err)
	}
	subject := request.Subject
	name, isNode := strings.CutPrefix(subject.CommonName, nodePrefix)
	if !isNode || len(subject.Names) != 2 || !slices.Equal(subject.Organization, []string{nodesGroup}) {
		return fmt.Errorf("its subject %q is not that of a node", subject)
	}
	if len(request.EmailAddresses)+len(request.URIs) > 0 {
		return errors.New("it names an email address or a URI")
	}
	at := slices.IndexFunc(members, func(m Member) bool { return m.Name == name })
	if at < 0 {
		return fmt.Errorf("no member is named %q", name)
	}
	return check(spec, request, members[at])
}

func parse(text []byte) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return nil, errors.New("it is not a CERTIFICATE REQUEST in PEM")
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	if err != nil {
		return nil, err
	}
	return request, request.CheckSignature()
}

func checkClient(spec requestSpec, request *x509.CertificateRequest, member Member) error {
	switch {
	case spec.Username == nodePrefix+member.Name:
		return errors.New("it is a kubelet's renewal, which the controller manager approves")
	case spec.Username != bootstrapPrefix+tokenID(member.ID) || !sets.New(spec.Groups...).HasAll(Group, memberGroup(member.ID)):
		return fmt.Errorf("it comes from %q, not from the bootstrap token of member %s", spec.Username, member.Name)
	case len(request.DNSNames)+len(request.IPAddresses) > 0:
		return errors.New("it is for a client, and yet names a host")
	}
	return checkUsages(spec.Usages, certificatesv1.UsageClientAuth)
}

func checkServing(spec requestSpec, request *x509.CertificateRequest, member Member) error {
	if spec.Username != nodePrefix+member.Name || !slices.Contains(spec.Groups, nodesGroup) {
		return fmt.Errorf("it comes from %q, not from the kubelet of member %s", spec.Username, member.Name)
	}
	if len(request.DNSNames)+len(request.IPAddresses) == 0 {
		return errors.New("it names no host")
	}
	for _, name := range request.DNSNames {
		if name != member.Name {
			return fmt.Errorf("it names %q, and the member is %s", name, member.Name)
		}
	}
	for _, ip := range request.IPAddresses {
		if address, ok := netip.AddrFromSlice(ip); !ok || address.Unmap() != member.Address.Unmap() {
			return fmt.Errorf("it names %s, and member %s is at %s", ip, member.Name, member.Address)
		}
	}
	return checkUsages(spec.Usages, certificatesv1.UsageServerAuth)
}

// checkUsages allows key encipherment, which a kubelet asks for with an RSA key.
func checkUsages(usages []certificatesv1.KeyUsage, purpose certificatesv1.KeyUsage) error {
	if !sets.New(usages...).Delete(certificatesv1.UsageKeyEncipherment).Equal(sets.New(certificatesv1.UsageDigitalSignature, purpose)) {
		return fmt.Errorf("its usages are %q, not %q and %q", usages, certificatesv1.UsageDigitalSignature, purpose)
	}
	return nil
}
