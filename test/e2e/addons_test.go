package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/skeg-project/skeg/pkg/resources"
)

// A custom resource before its CRD and its namespace, and a Secret.
const shop = `apiVersion: example.test/v1
kind: Widget
metadata: {name: first, namespace: shop}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Secret
metadata: {name: till, namespace: shop}
stringData: {pin: swordfish}
`

func addonCases(_ *testing.T, c cluster) {
	base := c.ctl("config", "show")
	file := c.write("with-addons.yaml", base+"addons:\n  - name: shop\n    files: [shop/]\n")
	c.write("shop/README.md", "Not a manifest.")
	c.write("shop/shop.yaml", shop)
	c.write("shop/maps.yaml", configMap("a", "1")+configMap("b", "1"))

	c.step("a plan shows every object and no secret, and apply creates them in one pass", func(t *testing.T, c cluster) {
		plan := c.ctl("plan", "-f", file)
		assert.Contains(t, plan, "Widget shop/first")
		assert.NotRegexp(t, "swordfish|c3dvcmRmaXNo", plan)
		assert.Empty(t, c.value("a"))

		c.ctl("apply", "-f", file)
		assert.Equal(t, "1", c.value("a"))
		c.kubectl("get", "widget", "-n", "shop", "first")
		assert.Equal(t, 6, get[resources.ManifestStatusSpec](c)["shop"].Applied)
	})

	c.step("the stored contents apply from anywhere, and Windows' copies are the same contents", func(t *testing.T, c cluster) {
		before := c.head()
		c.ctl("apply", "-f", c.write("elsewhere/shown.yaml", c.ctl("config", "show")))
		c.write("shop/shop.yaml", "\ufeff"+strings.ReplaceAll(shop, "\n", "\r\n"))
		c.ctl("apply", "-f", file)
		assert.Equal(t, before, c.head())
	})

	c.step("drift is repaired", func(_ *testing.T, c cluster) {
		c.kubectl("delete", "configmap", "a", "--wait=false")
		c.kubectl("patch", "configmap", "b", "-p", `{"data": {"key": "edited"}}`)
		c.eventually(func() bool { return c.value("a") == "1" && c.value("b") == "1" }, "both ConfigMaps being as in the manifest")
	})

	c.step("a change updates and prunes, and a rollback brings the old contents back", func(t *testing.T, c cluster) {
		c.write("shop/maps.yaml", configMap("a", "2"))
		assert.Regexp(t, `(?i)delete.*ConfigMap default/b`, c.ctl("plan", "-f", file))
		c.ctl("apply", "-f", file)
		assert.Equal(t, []string{"2", ""}, []string{c.value("a"), c.value("b")})
		c.ctl("rollback")
		assert.Equal(t, []string{"1", "1"}, []string{c.value("a"), c.value("b")})
	})

	c.step("an invalid object is named, and holds up no other", func(t *testing.T, c cluster) {
		c.write("shop/maps.yaml", configMap("a", "3")+configMap("Not_Valid", "1"))
		assert.Regexp(t, `maps\.yaml:7: ConfigMap default/Not_Valid: .*RFC 1123`, c.refused(1, "apply", "-f", file))
		assert.Equal(t, "3", c.value("a"))
		assert.Contains(t, c.refused(1, "health"), "add-on shop")
	})

	c.step("a source that cannot be read is refused, and nothing is pruned", func(t *testing.T, c cluster) {
		maps := c.write("shop/maps.yaml", "kind: [unclosed\n")
		assert.Contains(t, c.refused(2, "apply", "-f", file), "maps.yaml:")
		require.NoError(t, os.Truncate(maps, 65<<20))
		assert.Contains(t, c.refused(2, "apply", "-f", file), "64 MiB")
		assert.Equal(t, "3", c.value("a"))
	})

	c.step("removing an add-on keeps its namespace and CRD", func(t *testing.T, c cluster) {
		c.ctl("patch", "-p", "{addons: [{name: shop, $patch: delete}]}")
		assert.Empty(t, c.value("a"))
		assert.Empty(t, c.kubectl("get", "widgets,secrets", "-n", "shop", "-o", "name"))
		assert.Len(t, get[resources.ManifestStatusSpec](c)["shop"].Objects, 2)
		c.healthy()
	})

	c.step("a URL is checked against its hash", func(t *testing.T, c cluster) {
		text := configMap("fetched", "1")
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }))
		defer server.Close()
		patch := func(contents string) string {
			return fmt.Sprintf(`{addons: [{name: remote, url: "%s/m.yaml", sha256: "%x"}]}`, server.URL, sha256.Sum256([]byte(contents)))
		}
		assert.Regexp(t, `(?i)sha-?256`, c.try("patch", "-p", patch("other")).output())
		assert.Empty(t, c.value("fetched"))
		c.ctl("patch", "-p", patch(text))
		assert.Equal(t, "1", c.value("fetched"))
	})

	c.step("CoreDNS takes patches, and can be handed over", func(t *testing.T, c cluster) {
		replicas := func() string {
			return c.kubectl("get", "deployment", "-n", "kube-system", "coredns", "-o", "jsonpath={.spec.replicas}")
		}
		c.ctl("patch", "-p", "{coreDNS: {patches: [{target: {kind: Deployment}, patch: {spec: {replicas: 3}}}]}}")
		assert.Equal(t, "3", replicas())
		c.ctl("patch", "-p", "{coreDNS: {enabled: false}}")
		c.kubectl("scale", "deployment", "-n", "kube-system", "coredns", "--replicas", "1")
		c.ctl("patch", "-p", fmt.Sprintf("{addons: [{name: remote, inline: %q}]}", configMap("fetched", "2")))
		assert.Equal(t, "2", c.value("fetched"))
		assert.Equal(t, "1", replicas())
	})
}
