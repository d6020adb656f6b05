package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/skegconfig"
	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/internal/pki/credential"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/client"
)

// chainTimeout bounds what forgetRetiredCA adds to a command. The next command tries again.
const chainTimeout = 5 * time.Second

var rotationScopes = []string{string(pki.ScopeAll), string(pki.ScopeCA), string(pki.ScopeServiceAccountKey), string(pki.ScopeEncryptionKey)}

func (a *app) rotateCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "rotate KEYS",
		Short: "Replace the cluster's CAs and keys while it runs",
		Long: `Replace the cluster's CAs and keys while it runs.
KEYS is all, ca, service-account-key or encryption-key. ca is all four CAs. encryption-key is the key for Secrets and
the key of skeg's own store. The cluster first trusts the new keys, then uses them, and then retires the old ones. Until
then 'skegctl rollout abort' goes back. With the CAs, the skegconfig in use gets a new credential, and every other
skegconfig, kubeconfig and join token stops working at retirement. Ctrl-C stops the progress display, not the rotation.`,
		Example: "  skegctl rotate all --dry-run\n  skegctl rotate ca --hold\n  skegctl rotate ca --pki next-pki\n  skegctl rollout proceed",
	}
	hold := command.Flags().Bool("hold", false, "stop before the old keys are retired, until 'skegctl rollout proceed'")
	ownKeys := command.Flags().String("pki", "", "take the next CAs and service account key from this `DIR`, which has kubeadm's layout")
	selfSigned := command.Flags().Bool("self-signed", false, "let a self-signed CA replace an intermediate of your own root")
	options := newOptionsWithoutPreflight(command)
	return a.everyNode(command, func(ctx context.Context, args []string) error {
		if !slices.Contains(rotationScopes, args[0]) {
			return invalidf("KEYS is %q, and must be one of %s", args[0], strings.Join(rotationScopes, ", "))
		}
		rotate := &skegv1.Rotate{Scope: args[0], Hold: *hold, Origin: &skegv1.KeyOrigin{SelfSigned: *selfSigned}}
		var err error
		if command.Flags().Changed("pki") {
			rotate.Origin.Files, err = a.readOwnKeys(*ownKeys, pki.Scope(args[0]))
		}
		if err == nil && !options.dryRun {
			err = a.prepareKeys(ctx, rotate)
		}
		if err == nil {
			defer a.client.Close()       // prepareKeys may have replaced it
			options.skipPreflight = true // no flag or version changes
			err = a.change(ctx, &skegv1.ChangeRequest{Change: &skegv1.ChangeRequest_Rotate{Rotate: rotate}}, *options)
		}
		if status.Code(err) == codes.Unimplemented || (status.Code(err) == codes.InvalidArgument && strings.Contains(err.Error(), "the request names no change")) {
			return invalidf("skegd is too old to rotate keys, and nothing was changed")
		}
		return err
	})
}

// readOwnKeys returns the files of the operator's keys. The cluster checks them too, but cannot name their directory.
func (a *app) readOwnKeys(dir string, scope pki.Scope) (map[string][]byte, error) {
	files, err := pki.ReadOwn(dir)
	var own pki.Own
	if err == nil {
		own, err = files.Parse(time.Now())
	}
	if err != nil {
		return nil, invalidf("the keys of --pki cannot be used, and nothing was changed:\n%w", err)
	}
	for _, note := range own.Notes(scope) {
		a.screen.Say("%s", note)
	}
	contents := map[string][]byte{}
	for file, content := range files.Contents {
		contents[string(file)] = content
	}
	return contents, nil
}

// prepareKeys has the cluster make the keys of a rotation. With the CAs, it stores the caller's new credential and goes on with that.
// The rotation begins only afterwards, so no lost reply and no crash can lock the operator out.
func (a *app) prepareKeys(ctx context.Context, rotate *skegv1.Rotate) error {
	key, public, err := credential.NewKey()
	if err != nil {
		return err
	}
	prepared, err := a.client.Cluster().PrepareKeys(ctx, &skegv1.PrepareKeysRequest{Scope: rotate.GetScope(), PublicKey: public, Origin: rotate.GetOrigin()})
	if rotate.KeysId, rotate.Origin = prepared.GetKeysId(), nil; err != nil || len(prepared.GetCertificate()) == 0 {
		return err
	}
	a.context.CA, a.context.Crt, a.context.Key = slices.Concat(prepared.GetOldCa(), prepared.GetNewCa()), prepared.GetCertificate(), key
	if err := skegconfig.Edit(a.contextPath, func(f *skegconfig.File) error { return f.SetCredential(a.cluster, a.context) }); err != nil {
		return fmt.Errorf("no rotation has begun, since the new credential cannot be saved: %w", err)
	}
	a.screen.Say("Saved a credential from the new CA in %s.", a.contextPath)
	renewed, err := client.New(a.context)
	if err != nil {
		return err
	}
	a.client.Close()
	a.client = renewed
	return nil
}

// forgetRetiredCA takes a retired CA out of the skegconfig in use. Whoever has stolen its key could otherwise pose as the cluster.
// Only a skegconfig that has been through a rotation has two CAs, so no other costs a call.
func (a *app) forgetRetiredCA(ctx context.Context) {
	if bytes.Count(a.context.CA, []byte("BEGIN CERTIFICATE")) < 2 {
		return
	}
	ca := pki.WithoutRetired(a.context.CA, a.presentedChain(ctx))
	if bytes.Equal(ca, a.context.CA) {
		return
	}
	err := skegconfig.Edit(a.contextPath, func(f *skegconfig.File) error {
		saved, err := f.Find(a.cluster)
		if err != nil || !bytes.Equal(saved.CA, a.context.CA) { // another command has saved a credential meanwhile
			return err
		}
		saved.CA = ca
		return f.SetCredential(a.cluster, saved)
	})
	if err != nil {
		a.screen.Say("warning: %s still trusts the retired CA: %v", a.contextPath, err)
	}
}

// presentedChain returns the certificates that an endpoint presents now, or nil. The command's own connection may be from an earlier phase.
func (a *app) presentedChain(ctx context.Context) []*x509.Certificate {
	fresh, err := client.New(a.context)
	if err != nil {
		return nil
	}
	defer fresh.Close()
	ctx, cancel := context.WithTimeout(ctx, chainTimeout)
	defer cancel()
	var server peer.Peer
	_, _ = fresh.Cluster().Version(ctx, &skegv1.VersionRequest{}, grpc.Peer(&server)) // a refusal shows the chain too
	info, _ := server.AuthInfo.(credentials.TLSInfo)
	return info.State.PeerCertificates
}

// describeDependents returns lines to append to a message.
func describeDependents(dependents []*skegv1.KeyDependent) string {
	if len(dependents) == 0 {
		return ""
	}
	return "\n\n" + strings.TrimRight(dependentsTable(dependents).String(), "\n")
}

// blocking returns what keeps a rotation from retiring the old keys.
func blocking(progress *skegv1.Progress) []*skegv1.KeyDependent {
	rotation := progress.GetRotation()
	return slices.DeleteFunc(slices.Clone(rotation.GetDependents()), func(d *skegv1.KeyDependent) bool {
		return !d.GetBlocks() || rotation.GetPhase() != string(pki.PhaseSign)
	})
}

func dependentsTable(dependents []*skegv1.KeyDependent) *term.Table {
	table := term.NewTable("KIND", "NAME", "BLOCKS", "REASON")
	for _, d := range dependents {
		table.Add(d.GetKind(), cmp.Or(d.GetName(), "-"), strconv.FormatBool(d.GetBlocks()), d.GetReason())
	}
	return table
}
