package proof

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestALeaseFromASnapshotHasNoHolder(t *testing.T) {
	renewed := time.Now().Add(-5 * time.Second)
	lease := &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{RenewTime: &metav1.MicroTime{Time: renewed}}}
	assert.True(t, restored(lease, renewed.Add(time.Second)))
	assert.False(t, restored(lease, renewed.Add(-time.Second)), "renewed since the restore")
	assert.False(t, restored(lease, renewed.Add(time.Hour)), "the clock has been set back")
	assert.False(t, restored(lease, time.Time{}), "on a node that has joined")
}
