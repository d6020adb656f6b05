package controlplane

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/controllers/reconcile"
	"github.com/skeg-project/skeg/internal/controllers/unlisted"
	"github.com/skeg-project/skeg/internal/model/component"
	"github.com/skeg-project/skeg/internal/model/staticpod"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/binaries"
	"github.com/skeg-project/skeg/internal/node/executor"
	"github.com/skeg-project/skeg/internal/node/selfcopy"
	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

// Resolver returns the function with which the process executor finds a pod's program.
func Resolver(copies *selfcopy.Copies, epoch statedir.Epoch, log *zap.Logger) func(context.Context, *corev1.Pod) (string, error) {
	return func(ctx context.Context, pod *corev1.Pod) (string, error) {
		command := pod.Spec.Containers[0].Command[0]
		// The kubelet is checked too, because it would start etcd's static pod by itself.
		if pod.Name == string(config.ComponentEtcd) || pod.Name == string(config.ComponentKubelet) {
			if err := epoch.CheckEtcdData(); errors.Is(err, statedir.ErrNoEtcdData) {
				return "", executor.WithCode(resources.ReasonDataMissing, err)
			} else if err != nil {
				return "", err
			}
		}
		if build, linked := pod.Annotations[staticpod.BuildAnnotation]; linked && !LostItsEtcd(copies, pod) {
			return copies.Path(build, command)
		}
		version, err := config.ParseVersion(pod.Annotations[staticpod.VersionAnnotation])
		if err != nil {
			return "", err
		}
		path, err := binaries.Path(ctx, version, command, func(message string) { log.Info(message) })
		return path, executor.WithCode(resources.ReasonFetchFailed, err)
	}
}

// LostItsEtcd reports whether a pod runs etcd from a copy of skegd that is gone, and the running skegd cannot stand in for that copy
// because it links another minor.
func LostItsEtcd(copies *selfcopy.Copies, pod *corev1.Pod) bool {
	version, err := config.ParseVersion(pod.Annotations[staticpod.VersionAnnotation])
	return pod.Name == string(config.ComponentEtcd) && err == nil && version.Minor != versions.LinkedEtcd.Minor &&
		!copies.Has(pod.Annotations[staticpod.BuildAnnotation])
}

// BinaryCleanup deletes the copies of skegd that no component runs from or could be rolled back to.
func BinaryCleanup(copies *selfcopy.Copies, node *config.Node) reconcile.Controller {
	var retained []string
	return reconcile.Controller{
		ID:             "controlplane.BinaryCleanup",
		Reads:          []reconcile.Kind{reconcile.Of[unlisted.Probation]()},
		WritesExternal: []reconcile.External{reconcile.Disk},
		Body: reconcile.Loop(func(ctx context.Context, rt reconcile.Runtime) (time.Duration, error) {
			var builds []string
			for _, name := range component.Of(node) {
				record, _ := reconcile.Get[unlisted.Probation](ctx, rt, name)
				if !record.Proven {
					return 0, nil
				}
				builds = append(builds, record.Current.Pod.Pod.Annotations[staticpod.BuildAnnotation])
			}
			if slices.Equal(builds, retained) {
				return 0, nil
			}
			retained = builds
			return 0, copies.Retain(builds)
		}),
	}
}
