package membership

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/cluster/features"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/testing/pkitest"
	"github.com/skeg-project/skeg/pkg/config"
)

func TestANodeJoinsOnlyIfItMatchesItsTokenAndTheCluster(t *testing.T) {
	const asWorker, asControlPlane = config.RoleWorker, config.RoleControlPlane
	for name, test := range map[string]struct {
		token               config.Role
		node, id, key, want string
	}{
		"a control-plane node":            {asControlPlane, "name: a, address: 192.0.2.20", "new", "", ""},
		"a worker":                        {asWorker, "name: a, address: 192.0.2.20, role: worker", "new", "key", ""},
		"a worker's token":                {asWorker, "name: a, address: 192.0.2.20", "new", "", "the token admits a worker"},
		"a worker without a key":          {asWorker, "name: a, address: 192.0.2.20, role: worker", "new", "", "names its key"},
		"a control-plane node with a key": {asControlPlane, "name: a, address: 192.0.2.20", "new", "key", "names its key"},
		"a worker named as the service":   {asWorker, "name: kubernetes, address: 192.0.2.20, role: worker", "new", "key", "stands for the API servers"},
		"a worker at the endpoint":        {asWorker, "name: a, address: 192.0.2.100, role: worker", "new", "key", "stands for the API servers"},
		"a control plane at the endpoint": {asControlPlane, "name: a, address: 192.0.2.100", "new", "", ""},
		"a removed node":                  {asControlPlane, "name: a, address: 192.0.2.20", "gone", "", "it has been removed"},
		"another balancer address":        {asControlPlane, "name: a, address: 192.0.2.20, balancer: {address: 127.0.0.77}", "new", "", "balancer.address must be"},
		"a loopback address":              {asControlPlane, "name: a, address: 127.0.0.20", "new", "", "one is a loopback address"},
		"a feature that the daemons lack": {asWorker, "name: a, address: 192.0.2.20, role: worker, secondaryAddress: '2001:db8::1'", "new", "key", "too old"},
	} {
		t.Run(name, func(t *testing.T) {
			m, state := newCluster(t)
			state.Removed["gone"] = "a"
			_, err := m.checkJoin(state, records.Token{Role: test.token}, parseNode(t, test.node), JoinRequest{MemberID: test.id, KeyID: test.key, Features: features.Known()})
			assertError(t, err, change.Invalid, test.want)
		})
	}
}

func TestAJoinRespectsTheOperatorsCA(t *testing.T) {
	m, state := newCluster(t)
	ca := pkitest.CA{}.New("ca", pkitest.RSA("ca"), time.Now(), func(c *x509.Certificate) { c.ExcludedDNSDomains = []string{"example.org"} })
	keys := pki.FirstKeys(pkitest.Files{}.With(pki.CA, ca).Roots(t, time.Now()))
	m.Keys = func() pki.Keys { return keys }
	join := func(document, key string, knows []records.Feature) error {
		node := parseNode(t, "address: 192.0.2.20, "+document)
		_, err := m.checkJoin(state, records.Token{Role: node.Role}, node, JoinRequest{MemberID: "new", KeyID: key, Features: knows})
		return err
	}
	assert.NoError(t, join("name: a", "", features.Known()))
	assert.NoError(t, join("name: a, role: worker", "key", nil), "a worker gets no key")
	assertError(t, join("name: a", "", nil), change.Invalid, "skegd on a is too old for RSA keys and intermediate CAs")
	assertError(t, join("name: a.example.org", "", features.Known()), change.Invalid, "name constraints forbid a.example.org")
	assertError(t, join("name: a.example.org, role: worker", "key", nil), change.Invalid, "name constraints forbid a.example.org")
}

func TestANewMemberReplacesOnlyAbandonedJoins(t *testing.T) {
	withID := func(member records.Member, id string) records.Member {
		member.ID = id
		return member
	}
	for name, test := range map[string]struct {
		member   records.Member
		replaces []string
		want     string
	}{
		"no conflict":                           {worker("a", 20), nil, ""},
		"a retry":                               {worker("w2", 12), nil, ""},
		"an abandoned name":                     {withID(worker("w2", 20), "new"), []string{"w2"}, ""},
		"an abandoned address":                  {worker("a", 12), []string{"w2"}, ""},
		"two abandoned joins":                   {withID(controlPlane("w2", 4), "new"), []string{"w2", "n4"}, ""},
		"the ID of another name":                {withID(worker("a", 20), "id-w2"), nil, "already has w2"},
		"a joined worker's name":                {withID(worker("w1", 20), "new"), nil, "already has w1"},
		"a voter's address":                     {controlPlane("a", 2), nil, "already has n2 at 192.0.2.2"},
		"a join whose daemon runs":              {controlPlane("a", 5), nil, "already has n5"},
		"a worker in a control plane's place":   {worker("a", 4), nil, "already has n4"},
		"this node, before it has been written": {controlPlane("a", 1), nil, "already has n1"},
	} {
		t.Run(name, func(t *testing.T) {
			m, state := newCluster(t)
			delete(state.Members, "n1")
			for _, joining := range []records.Member{worker("w2", 12), controlPlane("n4", 4), controlPlane("n5", 5)} {
				joining.Voter = false
				state.Members[joining.Name] = joining
			}
			state.Holders[records.PresenceLock("n5")] = "n5"
			replaced, err := m.replacedBy(state, test.member)
			assertError(t, err, change.Invalid, test.want)
			var names []string
			for _, member := range replaced {
				names = append(names, member.Name)
			}
			assert.ElementsMatch(t, test.replaces, names)
		})
	}
}

func TestASeedHasTheLastGoodSettingsAndNoKeysForAWorker(t *testing.T) {
	m, state := newCluster(t)
	var err error
	m.Seed.Roots, err = pki.NewRoots(time.Now())
	m.Keys = func() pki.Keys { return pki.FirstKeys(m.Seed.Roots) }
	require.NoError(t, err)
	good := state.Head.Settings(config.ComponentAPIServer)
	probations := map[config.ComponentName]probation.Record{config.ComponentAPIServer: {LastGood: &probation.Instance{Settings: good}}}

	seed, err := m.SeedFor(t.Context(), state, state.Members["n2"], statedir.CachedStateOf(state), probations)
	require.NoError(t, err)
	assert.Equal(t, good, seed.Settings[config.ComponentAPIServer])
	assert.Equal(t, m.Seed.Roots, seed.Roots)

	seed, err = m.SeedFor(t.Context(), state, state.Members["w1"], statedir.CachedStateOf(state), probations)
	require.NoError(t, err)
	assert.Equal(t, state.Head.Settings(config.ComponentKubelet), seed.Settings[config.ComponentKubelet])
	assert.NotContains(t, seed.Settings, config.ComponentAPIServer)
	assert.Equal(t, m.Seed.Roots.Public(), seed.Roots)
}
