package configdoc

import (
	"regexp"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/skeg-project/skeg/internal/model/condition"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	// MaxChecks is the most entries in rollout.checks.
	MaxChecks   = 32
	maxSelector = 1024
)

var (
	isAPIVersion = regexp.MustCompile(`^(v1|[a-z0-9][a-z0-9.-]{0,252}/[a-z][a-z0-9-]{0,62})$`).MatchString
	isKind       = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]{0,62}$`).MatchString
)

func (c *checker) rolloutChecks(list path, checks []config.Check) {
	if !c.require(len(checks) <= MaxChecks, list, "has more than the limit of %d checks", MaxChecks) {
		return
	}
	seen := map[string]bool{}
	for i, check := range checks {
		p := list.index(i)
		if c.require(check.Name != "", p.to("name"), "is required") {
			c.conform(p.to("name"), check.Name, validation.IsDNS1123Label(check.Name), "a check's name: use up to 63 lower-case letters, digits and inner '-'")
			c.require(!seen[check.Name], p.to("name"), "a second check has the name %s", quote(check.Name))
		}
		seen[check.Name] = true
		c.checkedObjects(p.to("objects"), check.Objects)
		c.notNegative(p.to("timeout"), check.Timeout)
		if check.Each != "" {
			_, err := condition.Compile(check.Each)
			c.require(err == nil, p.to("each"), "is not a valid CEL condition: %v", err)
		}
	}
}

func (c *checker) checkedObjects(p path, objects config.CheckedObjects) {
	if c.require(objects.APIVersion != "", p.to("apiVersion"), "is required") {
		c.require(isAPIVersion(objects.APIVersion), p.to("apiVersion"), "%s is not an API version such as v1 or apps/v1", quote(objects.APIVersion))
	}
	if c.require(objects.Kind != "", p.to("kind"), "is required") {
		c.require(isKind(objects.Kind), p.to("kind"), "%s is not a kind such as Deployment", quote(objects.Kind))
	}
	if objects.Namespace != "" {
		c.conform(p.to("namespace"), objects.Namespace, validation.IsDNS1123Label(objects.Namespace), "the name of a namespace")
	}
	if c.require(len(objects.Selector) <= maxSelector, p.to("selector"), "is longer than the limit of %d bytes", maxSelector) {
		_, err := labels.Parse(objects.Selector)
		c.require(err == nil, p.to("selector"), "%s is not a label selector such as app=web,tier!=cache", quote(objects.Selector))
	}
}
