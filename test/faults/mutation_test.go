package faults

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

var mutate = flag.Bool("mutate", false, "build a broken skegd for each invariant, and expect its check to fail")

// mutation breaks the code that one invariant rests on.
type mutation struct {
	file, old, broken string
	scenario          Scenario
}

var (
	newScheduler = Settings{Token: firstToken + 1, Marks: map[config.ComponentName]int{config.ComponentScheduler: firstToken + 1}}
	badScheduler = Settings{Token: newScheduler.Token, Marks: newScheduler.Marks, Bad: map[config.ComponentName]Harm{config.ComponentScheduler: Crashes}}
	idleEtcd     = Settings{
		Token: firstToken + 1, Marks: map[config.ComponentName]int{config.ComponentEtcd: firstToken + 1}, Bad: map[config.ComponentName]Harm{config.ComponentEtcd: Idles},
	}
)

var mutations = map[string]mutation{
	"acknowledged-is-durable": { // request IDs are not recorded
		"internal/cluster/store/revisions.go", `put(s.codec, requestPrefix+r.RequestID,`, `put(s.codec, requestPrefix+"?",`,
		Scenario{Changes: []Change{{Write: Settings{Token: 101}, RepeatAfter: 3 * time.Second}, {At: time.Second, Write: Settings{Token: 102}}}},
	},
	"daemon-is-not-data-path": { // components die with their daemon
		"internal/node/executor/process/launch.go", `Setsid: true`, `Setsid: true, Pdeathsig: syscall.SIGKILL`,
		Scenario{Calm: []Injection{{Kind: KillDaemon, Node: 1, For: time.Second}}},
	},
	"boots-alone": { // a node forgets its pods
		"internal/node/statedir/records.go", `e.path("pod-" + string(name) + ".json")`, `e.path(fmt.Sprint("pod-", name, os.Getpid()))`,
		Scenario{Settled: []Change{{Write: newScheduler}}, Faults: []Injection{{At: 6 * time.Second, Kind: StopDaemon, Node: 2}}, Blackout: 1},
	},
	"one-writer": { // each node has a lock of its own
		"internal/controllers/manifests/applier.go", `records.LockManifests`, `records.LockManifests+records.Lock(node)`,
		Scenario{},
	},
	"one-at-a-time": { // the leader does not look before it grants
		"internal/cluster/rollout/advance.go", `plan.Next(steps, instances)`, `plan.Next(steps, nil)`,
		Scenario{Settled: []Change{{Write: newScheduler}}},
	},
	"smallest-restart": { // the scheduler depends on a setting of etcd's
		"internal/model/staticpod/settings.go", `if !Linked(name) {`,
		`if name == config.ComponentScheduler { s.Inputs.Restart += int64(cluster.Etcd.Snapshots.Keep) }; if !Linked(name) {`,
		Scenario{Settled: []Change{{Write: Settings{Token: 101}}}},
	},
	"ends-somewhere": { // a probation never fails
		"internal/node/probation/probation.go", `case works:`, `case true:`,
		Scenario{Changes: []Change{{Write: badScheduler}}, Patience: 30 * time.Second},
	},
	"deletes-only-its-own": { // adopted objects count as made by skeg
		"internal/addons/apply/apply.go", `with.origin = originAdopted`, `with.origin = originCreated`,
		Scenario{Settled: []Change{{Write: Settings{Token: 101, Objects: objects(101, adoptedObject)}}, {Write: Settings{Token: 102, Objects: objects(102)}}}},
	},
	"success-is-true": { // a failed proof counts as passed
		"internal/node/probation/probation.go", `if in.Verdict.Flaw != "" {`, `if false {`,
		Scenario{Settled: []Change{{Write: idleEtcd}}, Patience: 45 * time.Second},
	},
	"undo-loses-nothing": { // objects are pruned before the steps are proven
		"internal/controllers/manifests/applier.go", `Unproven: state.Baseline.Revision != state.Head.Number`, `Unproven: false`,
		Scenario{Settled: []Change{
			{Write: Settings{Token: 110, Objects: objects(110, "red")}, RepeatAfter: lateness}, // so that no earlier revision can answer for the delete
			{Write: badScheduler.with(Settings{Token: badScheduler.Token, Objects: objects(101)})},
		}},
	},
	"keys-outlive-their-data": { // a daemon that restarts overwrites the key of the Secrets
		"internal/node/statedir/records.go", `return seed, node, err`,
		`if d.Epoch(seed.Epoch).HasEtcdData(0) { seed.Roots.SecretsKey = make([]byte, 32) }; return seed, node, err`,
		Scenario{Calm: []Injection{{Kind: KillDaemon, Node: 1, For: time.Second}}, Patience: 30 * time.Second},
	},
	"keys-outlive-their-data/rotation": { // a rotation drops the old key without rewriting the Secrets
		"internal/cluster/rotation/secrets.go", `if len(due) == 0 {`, `if true {`,
		Scenario{Rotation: &Rotation{Scope: pki.ScopeEncryptionKey}, Patience: time.Minute},
	},
	"address-on-one-node": { // the address outlives a frozen holder's term
		"internal/node/vip/link.go", `int(lifetime / time.Second)`, `int(5 * lifetime / time.Second)`,
		Scenario{Failovers: holderFaults[:1]},
	},
	"address-comes-back": { // a successor waits too long
		"internal/node/vip/vip.go", `takeover = 4400`, `takeover = 6900`,
		Scenario{Timed: true, Failovers: holderFaults[:1]},
	},
	"secrets-stay-in": { // diffs show inline add-ons
		"internal/model/configdoc/diff.go", ` || key == "inline"`, ``,
		Scenario{},
	},
}

func (m mutation) source(t *testing.T) string {
	text, err := os.ReadFile(filepath.Join(root(t), m.file))
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(text), m.old), "%s must contain %q once; if that code has moved, move its mutation", m.file, m.old)
	return strings.Replace(string(text), m.old, m.broken, 1)
}

// build leaves the tree as it is.
func (m mutation) build(t *testing.T) (skegd string) {
	dir := t.TempDir()
	source, overlay, skegd := filepath.Join(dir, "broken.go"), filepath.Join(dir, "overlay.json"), filepath.Join(dir, "skegd")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(root(t), m.file): source}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(source, []byte(m.source(t)), 0o600))
	require.NoError(t, os.WriteFile(overlay, replacements, 0o600))
	output, err := exec.Command("go", "build", "-ldflags", "-s -w", "-overlay", overlay, "-o", skegd, filepath.Join(root(t), "cmd", "skegd")).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return skegd
}

// TestMutations always checks that the mutations still apply, and runs them with -mutate.
func TestMutations(t *testing.T) {
	for name := range invariants {
		assert.Contains(t, mutations, name, "the invariant has no mutation")
	}
	for _, name := range slices.Sorted(maps.Keys(mutations)) {
		t.Run(name, func(t *testing.T) {
			m := mutations[name]
			invariant, _, _ := strings.Cut(name, "/")
			if m.source(t); !*mutate {
				return
			}
			m.scenario.Version = newVersion
			job := newJob(t, m.scenario)
			job.Skegd = m.build(t)
			h, err := job.Run(t.Context())
			require.NoError(t, err)
			broken := Check(h)
			t.Logf("it breaks %v:\n%s", slices.Sorted(maps.Keys(broken)), excerpt(broken[invariant]))
			if assert.NotEmpty(t, broken[invariant], "the check missed it; the history is in %s", job.Dir) {
				require.NoError(t, os.RemoveAll(job.Dir))
			}
		})
	}
}
