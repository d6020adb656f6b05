package setup

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/cluster/change"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/internal/pki/token"
	"github.com/skeg-project/skeg/pkg/config"
)

// checkJoined fails unless the node in dir is what a join with these inputs asks for. It does not call the cluster, so it works
// after the token has expired, and while the cluster is down.
func checkJoined(dir statedir.Dir, joinToken token.Token, options JoinOptions) error {
	seed, current, err := dir.Load()
	if err != nil {
		return err
	}
	keys, err := dir.Keys(seed)
	if err != nil {
		return err
	}
	_, removed, err := dir.Removal().Read()
	switch name, cluster := current.Config.Name, seed.CachedState.Head.Config.Name; {
	case err != nil:
		return err
	case !pins(joinToken, keys):
		return &change.Refusal{Reason: fmt.Sprintf("%s already holds a node of another cluster than the token's: %s of %s; "+
			"remove it from that cluster and run `skegd reset`, or choose another --state-dir", dir, name, cluster)}
	case removed:
		return &change.Refusal{Reason: fmt.Sprintf("%s has been removed from %s; run `skegd reset`, and join again", name, cluster)}
	}
	fields, err := differences(&current.Config, options)
	if err == nil && len(fields) == 0 {
		return nil
	}
	// The document that the node joined with is still right after an admin has changed the node.
	if first, found, _ := dir.JoinedAs().Read(); found {
		if since, err := differences(&first, options); err == nil && len(since) == 0 {
			return nil
		}
	}
	return cmp.Or[error](err, &change.Refusal{Reason: fmt.Sprintf("%s already holds a node, %s, whose document differs in %s, and nothing was changed; "+
		"`skegctl apply` changes a node's document", dir, current.Config.Name, strings.Join(fields, " and "))})
}

// pins reports whether a token names the cluster's CA, or the one before the last rotation.
func pins(joinToken token.Token, keys pki.Keys) bool {
	known := []string{keys.Signing().API.Cert}
	if r := keys.Rotation; r != nil {
		known = []string{r.From.CAs[pki.SkegCA], r.To.CAs[pki.SkegCA]}
	}
	return slices.ContainsFunc(known, func(text string) bool {
		ca, err := pki.KeyPair{Cert: text}.Certificate()
		return err == nil && pki.Fingerprint(ca) == joinToken.CA
	})
}

// differences names the top-level fields in which a join's options differ from a node. What a join would take from the machine or
// from the token counts as the same, unless the options name it.
func differences(node *config.Node, options JoinOptions) (fields []string, err error) {
	if options.Document == nil {
		if options.Executor != "" && (options.Executor == config.ExecutorKubelet) != node.RunsKubelet() {
			fields = append(fields, "executor")
		}
		return fields, nil
	}
	var wanted *config.Node
	_, err = change.Complete(*options.Document, func(s configdoc.Source) (err error) {
		wanted, err = configdoc.ParseNode(s)
		return err
	}, append([]change.Field{
		{Path: "name", Value: node.Name}, {Path: "address", Value: node.Address.String()}, {Path: "role", Value: string(node.Role)},
		{Path: "executor", Value: string(cmp.Or(options.Executor, node.Executor))},
	}, poolField(node.Pool)...)...)
	if err != nil {
		return nil, err
	}
	if wanted.Role == config.RoleWorker {
		wanted.Executor = node.Executor // a worker ignores the field
	}
	have, want := encodedFields(node), encodedFields(wanted)
	all := maps.Clone(have)
	maps.Copy(all, want)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(field string) bool { return slices.Equal(have[field], want[field]) }), nil
}

func encodedFields(node *config.Node) (fields map[string]json.RawMessage) {
	encoded, _ := json.Marshal(node) // a Node is stored as JSON, so neither call can fail
	_ = json.Unmarshal(encoded, &fields)
	return fields
}
