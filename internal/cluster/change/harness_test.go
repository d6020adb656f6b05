package change_test

import (
	"context"
	"io"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/addons/manifest"
	"github.com/skeg-project/skeg/internal/addons/source"
	"github.com/skeg-project/skeg/internal/cluster/apiusage"
	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/cluster/store"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/internal/testing/etcdtest"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	header = "apiVersion: skeg.dev/v1\nkind: Cluster\n"
	// base is a document of six lines.
	base = header + "name: test # stays\nendpoint: https://127.0.0.1:6443\nkubernetes:\n  version: 1.32.3\n"
)

var (
	v132 = config.Version{Major: 1, Minor: 32, Patch: 3}
	v133 = config.Version{Major: 1, Minor: 33, Patch: 4}
	v134 = config.Version{Major: 1, Minor: 34, Patch: 3}
)

func at(version string) string { return strings.Replace(base, "1.32.3", version, 1) }

func apply(text string) change.Edit { return change.Apply{Name: "cluster.yaml", Text: []byte(text)} }

func patch(text string) change.Edit { return change.Patch{Name: "patch.yaml", Text: []byte(text)} }

func configMap(name string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: " + name + "\n  namespace: default\n"
}

// cluster is a store, and a fake client that reads add-on sources when it is asked to.
type cluster struct {
	*change.Drafter
	t testing.TB
	// files has the operator's files. A request for a missing file fails the test.
	files     map[string]string
	preflight bool
}

func bootstrap(t testing.TB, text string) *cluster {
	t.Helper()
	return bootstrapAs(t, text, text)
}

// bootstrapAs stores a first revision whose Text is text, and whose Config is parsed from meaning.
func bootstrapAs(t testing.TB, text, meaning string) *cluster {
	t.Helper()
	s, err := store.New(etcdtest.Start(t), make([]byte, 32))
	require.NoError(t, err)
	parsed, err := configdoc.ParseCluster(configdoc.Source{Text: []byte(meaning)})
	require.NoError(t, err)
	require.NoError(t, s.Bootstrap(t.Context(), &records.Revision{Summary: records.Summary{Number: 1}, Text: text, Config: *parsed}))
	var following sync.WaitGroup
	following.Go(func() { assert.NoError(t, s.Follow(t.Context())) })
	t.Cleanup(following.Wait)
	return &cluster{t: t, files: map[string]string{}, Drafter: &change.Drafter{
		Store: s, Loader: source.NewLoader(s.Contents),
		Unreadable:    func(context.Context, *config.Cluster, versions.Minor) ([]preflight.Finding, error) { return nil, nil },
		LocalVersions: func() []config.Version { return []config.Version{v132, v133, v134} },
		Binary: func(ctx context.Context, name config.ComponentName, version config.Version) (string, error) {
			dir, err := binaries.Dir(ctx, version, nil)
			return filepath.Join(dir, string(name)), err
		},
		APIServer: func(netip.Addr) apiusage.Server {
			return func(context.Context, string, func(io.Reader) error) error { return io.ErrUnexpectedEOF }
		},
		APIUsage: func(context.Context, netip.Addr) (apiusage.Record, error) {
			return apiusage.Record{}, io.ErrUnexpectedEOF
		},
		EtcdVersions: func(context.Context) (map[string]config.Version, error) { return nil, nil },
	}}
}

func (c *cluster) state() *records.ClusterState {
	c.t.Helper()
	state, err := c.Store.Current(c.t.Context())
	require.NoError(c.t, err)
	return state
}

func (c *cluster) head() *records.Revision { return c.state().Head }

func (c *cluster) try(edit change.Edit) (change.Draft, error) {
	c.t.Helper()
	ctx, state := c.t.Context(), c.state()
	request := change.Request{Edit: edit, Author: "operator", SkipPreflight: !c.preflight, Contents: map[string]config.Digest{}}
	draft, err := c.Draft(ctx, state, request)
	if len(draft.Needs) > 0 {
		for _, need := range draft.Needs {
			require.Contains(c.t, c.files, need.Files[0], "the client was asked for a file that it does not have")
			encoded := manifest.Bundle{{Name: need.Files[0], Data: []byte(c.files[need.Files[0]])}}.Encode()
			request.Contents[need.Name] = manifest.DigestOf(encoded)
			require.NoError(c.t, c.Store.PutContents(ctx, request.Contents[need.Name], encoded))
		}
		draft, err = c.Draft(ctx, state, request)
		require.Empty(c.t, draft.Needs)
	}
	if err == nil && draft.Revision != nil {
		err = c.Store.Commit(ctx, state, draft.Revision)
	}
	return draft, err
}

// changes makes an edit that must yield a revision, and checks that the revision's Text parses to its Config.
func (c *cluster) changes(edit change.Edit) change.Draft {
	c.t.Helper()
	draft, err := c.try(edit)
	require.NoError(c.t, err)
	require.NotNil(c.t, draft.Revision, "no revision was made")
	parsed, err := configdoc.ParseCluster(change.StoredDocument(draft.Revision))
	require.NoError(c.t, err)
	require.Equal(c.t, *parsed, draft.Revision.Config)
	return draft
}

func (c *cluster) changesNothing(edit change.Edit) {
	c.t.Helper()
	draft, err := c.try(edit)
	require.NoError(c.t, err)
	require.Nil(c.t, draft.Revision)
}

func (c *cluster) refuses(edit change.Edit, reasons ...string) {
	c.t.Helper()
	before := c.head().Number
	_, err := c.try(edit)
	require.True(c.t, change.Invalid(err), "want a refusal, got %v", err)
	for _, reason := range reasons {
		assert.ErrorContains(c.t, err, reason)
	}
	assert.Equal(c.t, before, c.head().Number)
}

// rollOut records the head as finished, as the leader would.
func (c *cluster) rollOut() {
	c.t.Helper()
	state := c.state()
	version := state.Head.SettledVersion()
	require.NoError(c.t, c.Store.CommitOperatorDecision(c.t.Context(), state, records.Decision{
		Baseline: &records.Baseline{Revision: state.Head.Number, Version: version}, MinorFloor: versions.MinorOf(version),
	}))
}

func digestOf(file, text string) config.Digest {
	return manifest.DigestOf(manifest.Bundle{{Name: file, Data: []byte(text)}}.Encode())
}
