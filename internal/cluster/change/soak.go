package change

import (
	"context"
	"fmt"
	"reflect"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/internal/cluster/rollout"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/configdoc"
	"github.com/skeg-project/skeg/internal/model/records"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/pkg/config"
)

// setSoak decides whether a revision soaks. If it does, its document must be valid at the old version too, because the leader
// writes the way back without checking it.
func setSoak(state *records.ClusterState, next *records.Revision) error {
	if err := rollout.SetSoak(state, next); err != nil {
		return &Refusal{err.Error()}
	}
	if !next.Soaks() {
		return nil
	}
	old, err := rollout.WithoutUpgrade(next)
	if err == nil {
		_, err = configdoc.ParseCluster(documentOf(old))
	}
	if err != nil {
		return fmt.Errorf("until the soak has ended, the configuration must also suit Kubernetes %s, to which an abort returns: %w", next.SoakFrom,
			relocate(err, func(p *configdoc.Problem) { p.File, p.Line = "", 0 }))
	}
	return nil
}

// checkWayBack finds the settings of a revision that soaks with which the old binaries could not come back.
func (d *Drafter) checkWayBack(ctx context.Context, r *report, state *records.ClusterState, next *records.Revision) {
	if !next.Soaks() {
		return
	}
	old := report{warnings: r.warnings}
	for _, name := range component.ControlPlane {
		args := next.Config.Component(name).ExtraArgs
		if !staticpod.Linked(name) && len(args) > 0 && (!state.Head.Soaks() || !reflect.DeepEqual(args, state.Head.Config.Component(name).ExtraArgs)) {
			d.checkFlags(ctx, &old, name, next.SoakFrom, args, false)
		}
	}
	r.warnings = old.warnings
	for _, finding := range old.findings {
		r.findings = append(r.findings, fmt.Sprintf("an abort of the soak could not return to %s: %s", next.SoakFrom, finding))
	}
	images := &next.Config
	if state.Head.Soaks() {
		images = changedImages(&state.Head.Config, next.Config)
	}
	for _, pinned := range preflight.Images(images) {
		r.findings = append(r.findings, fmt.Sprintf("an abort of the soak could not return to %s: the image of %s is pinned, and does not follow the version; "+
			"pin it once the soak has ended", next.SoakFrom, pinned.Subject))
	}
}

// changedImages returns next with only the images that the change sets.
func changedImages(old *config.Cluster, next config.Cluster) *config.Cluster {
	for image, before := range imagesOf(&next, old) {
		if *image == before {
			*image = ""
		}
	}
	return &next
}
