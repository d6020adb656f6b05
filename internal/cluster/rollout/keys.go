package rollout

import (
	"slices"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

const keyWithdrawn = "an API server may have written data with an encryption key that the old settings lack, so a rollback could make that data unreadable"

// withdrawsKey reports whether a return from head to good could leave stored data without its key. Preflight normally rules
// that out, but it can be skipped, and it cannot read a file that is not in extraFiles.
func withdrawsKey(r resources.RolloutSpec, head, good *records.Revision) bool {
	served := slices.ContainsFunc(r.Steps, func(s resources.Step) bool {
		return s.Component == config.ComponentAPIServer && s.State == resources.StepDone
	})
	now, before := head.Config.Component(config.ComponentAPIServer), good.Config.Component(config.ComponentAPIServer)
	skegKey := head.Rotation.SecretsKeyName()
	writer, reader := preflight.EncryptionOf(now, skegKey), preflight.EncryptionOf(before, skegKey)
	if writer == nil || reader == nil {
		return served && !slices.Equal(now.ExtraArgs[preflight.EncryptionFlag], before.ExtraArgs[preflight.EncryptionFlag])
	}
	return served && writer.Unreadable(reader) != ""
}
