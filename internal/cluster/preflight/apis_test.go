package preflight_test

import (
	"testing"

	"github.com/skeg-project/skeg/internal/cluster/preflight"
	"github.com/skeg-project/skeg/pkg/config"
	"github.com/skeg-project/skeg/pkg/resources"
)

func TestObjectsOfRemovedAPIsAreFoundWithTheirPlace(t *testing.T) {
	object := func(apiVersion, kind string, line int) resources.Object {
		return resources.Object{ObjectRef: resources.ObjectRef{APIVersion: apiVersion, Kind: kind, Name: "a", File: "a.yaml", Line: line}}
	}
	objects := []resources.Object{
		object("apps/v1", "Deployment", 1),
		object("policy/v1beta1", "PodSecurityPolicy", 5),
		object("flowcontrol.apiserver.k8s.io/v1beta3", "FlowSchema", 9),
	}
	const policy = `^add-on old: a.yaml:5: PodSecurityPolicy a .* 1.25 removed: nothing replaces it`
	assertFindings(t, preflight.RemovedAPIs(version(t, "1.31.4"), "old", objects), policy)
	assertFindings(t, preflight.RemovedAPIs(version(t, "1.32.0"), "old", objects), policy, `a.yaml:9: .* move it to flowcontrol.apiserver.k8s.io/v1$`)
}

func TestPinnedImagesAreExplained(t *testing.T) {
	var c config.Cluster
	c.APIServer.Image = "host:5000/api@sha256:00"
	c.ControllerManager.Image = "host:5000/manager:v1.33.4-fips"
	c.Scheduler.Image = "host:5000/scheduler"
	c.Proxy.Image = "proxy:v1.33.4"
	const api = `^kube-apiserver: apiServer.image .* pinned by its digest`
	assertFindings(t, preflight.Images(&c), api)
	c.Proxy.Enabled = true
	assertFindings(t, preflight.Images(&c), api, `^kube-proxy: proxy.image .* pinned by its tag`)
}
