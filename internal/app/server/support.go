package server

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cosi-project/runtime/pkg/resource"
	"github.com/cosi-project/runtime/pkg/resource/meta"
	"github.com/cosi-project/runtime/pkg/resource/meta/spec"
	"go.yaml.in/yaml/v4"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/app/support"
	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pkg/logtail"
	"github.com/skeg-project/skeg/internal/pkg/scrub"
	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/pkg/resources"
)

// The manual documents these limits.
const (
	supportLines   = 20_000
	supportLogSize = 2 << 20
	// partTimeout is for one file, and supportTimeout for the whole archive. A file that takes longer is left out.
	partTimeout    = 20 * time.Second
	supportTimeout = 90 * time.Second
	// supportSize leaves room for the notes and for tar's headers.
	supportSize = support.MaxSize - 1<<20
)

// supportSlot limits the process to building one archive at a time, because archives are built in memory.
var supportSlot = make(chan struct{}, 1)

func (s *server) Support(_ *skegv1.SupportRequest, stream skegv1.ClusterService_SupportServer) error {
	archive, err := s.supportArchive(asReader(stream.Context()))
	if err == nil {
		_, err = chunkWriter(stream.Send).Write(archive)
	}
	return err
}

func (s *server) supportArchive(ctx context.Context) ([]byte, error) {
	<-s.warm
	select {
	case supportSlot <- struct{}{}:
		defer func() { <-supportSlot }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, supportTimeout)
	defer cancel()

	var archive bytes.Buffer
	b := &bundle{files: support.NewWriter(&archive, time.Now()), remaining: supportSize, secrets: support.Secrets{Scrubber: scrub.New()}}
	s.addSecrets(ctx, b)
	b.add(ctx, "version.json", reply(s.Version))
	if s.ControlPlane != nil {
		b.add(ctx, "history.json", func(ctx context.Context) ([]byte, error) { return s.localHistory(ctx, b) })
	}
	if err := b.secrets.Err(); err != nil {
		b.note("all logs are left out: %v", err)
	} else {
		for _, name := range s.logNames() {
			b.add(ctx, "logs/"+name+".log", func(ctx context.Context) ([]byte, error) { return s.scrubbedLog(ctx, name, b) })
		}
	}
	for _, kind := range resources.Definitions() {
		plural, _, _ := strings.Cut(strings.ToLower(kind.Type), ".")
		b.add(ctx, "resources/"+plural+".yaml", func(ctx context.Context) ([]byte, error) { return s.maskedResources(ctx, kind) })
	}
	if s.ControlPlane != nil {
		b.add(ctx, "health.json", reply(s.Health))
		b.add(ctx, "etcd-members.json", reply(s.EtcdMembers))
	}
	err := b.close()
	return archive.Bytes(), err
}

// addSecrets tells the scrubber of every secret that the node knows without asking etcd.
func (s *server) addSecrets(ctx context.Context, b *bundle) {
	b.secrets.AddRoots(s.Seed.Roots)
	for _, set := range s.Keyring.Keys().Sets {
		b.secrets.AddRoots(set.Roots)
	}
	b.secrets.Add(s.Seed.WorkerKey)
	for secret := range maps.Values(reconcile.All[resources.SecretSpec](ctx, s.State)) {
		b.secrets.Add(secret.Key)
	}

	b.secrets.AddNode(s.Document.Get().Config)
	for _, cached := range []statedir.CachedState{s.Seed.CachedState, s.InitialState, s.cachedState(ctx)} {
		b.secrets.AddCluster(cached.Head.Config)
	}
	for settings := range maps.Values(s.Seed.Settings) {
		b.secrets.AddSettings(settings)
	}
	for record := range maps.Values(reconcile.All[unlisted.Probation](ctx, s.State)) {
		if b.secrets.AddInstance(record.Current); record.LastGood != nil {
			b.secrets.AddInstance(*record.LastGood)
		}
	}
	for _, instance := range s.InstanceHistory.Instances() {
		b.secrets.AddInstance(instance)
	}

	manifests := reconcile.All[resources.ManifestSpec](ctx, s.State)
	for manifest := range maps.Values(manifests) {
		b.secrets.AddManifest(manifest)
	}
	for _, addon := range s.cachedState(ctx).Head.Config.Addons {
		if _, read := manifests[addon.Name]; !read && addon.Inline == "" {
			b.note("add-on %s has not been read from etcd, so the logs were not searched for the values of its Secrets", addon.Name)
		}
	}
}

// localHistory is like History, but needs no quorum. It also tells the scrubber of each revision's secrets, so it must run
// before the logs are added.
func (s *server) localHistory(ctx context.Context, b *bundle) ([]byte, error) {
	history := &skegv1.HistoryResponse{}
	err := s.Store.EachRevision(ctx, func(revision *records.Revision) {
		b.secrets.AddCluster(revision.Config)
		history.Revisions = append(history.Revisions, describeRevision(redactorOf(ctx), revision.Summary))
	})
	if err != nil {
		b.note("earlier revisions cannot be read, so the logs were not searched for values that were replaced before skegd last started")
		return nil, err
	}
	return marshalJSON(history)
}

func (s *server) scrubbedLog(ctx context.Context, name string, b *bundle) ([]byte, error) {
	end := logtail.NewRing(supportLogSize)
	if err := s.copyLog(ctx, name, supportLines, false, end); err != nil {
		return nil, err
	}
	return []byte(term.Clean(b.secrets.Text(end.String()))), nil
}

// maskedResources returns the resources of one kind as YAML, redacted. For a sensitive kind it returns only their metadata.
func (s *server) maskedResources(ctx context.Context, kind meta.ResourceDefinitionSpec) ([]byte, error) {
	list, err := s.State.List(ctx, resource.NewMetadata(kind.DefaultNamespace, kind.Type, "", resource.VersionUndefined))
	if err != nil {
		return nil, err
	}
	var documents []string
	for _, r := range list.Items {
		shown := struct {
			Metadata *resource.Metadata `yaml:"metadata"`
			Spec     any                `yaml:"spec"`
		}{r.Metadata(), withheld}
		if kind.Sensitivity != spec.Sensitive && slices.Contains(policy[kind.Type].roles, roleReader) {
			shown.Spec = redactorOf(ctx).resource(r).Spec()
		}
		document, err := yaml.Marshal(shown)
		if err != nil {
			return nil, err
		}
		documents = append(documents, string(document))
	}
	return []byte(term.Clean(strings.Join(documents, "---\n"))), nil
}
