package checks

import (
	"fmt"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"github.com/skeg-project/skeg/pkg/config"
)

// namedObjects is how many objects a result names.
const namedObjects = 5

// tally counts a check's objects, and those for which the check is not true.
type tally struct {
	objects, flawed int
	named           []string
}

// addReadiness judges an object by kstatus. It leaves out kstatus' message, which quotes the object's conditions.
func (t *tally) addReadiness(object *unstructured.Unstructured) {
	if result, err := kstatus.Compute(object); err != nil {
		t.addFlaw(object, "its status cannot be read")
	} else if result.Status != kstatus.CurrentStatus {
		t.addFlaw(object, string(result.Status))
	}
}

func (t *tally) addFlaw(object *unstructured.Unstructured, detail string) {
	if t.flawed++; t.flawed > namedObjects {
		return
	}
	name := strings.TrimPrefix(object.GetNamespace()+"/"+object.GetName(), "/")
	if quoted := strconv.Quote(name); quoted != `"`+name+`"` {
		name = quoted // the names of some kinds may hold control characters
	}
	if detail != "" {
		name += " (" + detail + ")"
	}
	t.named = append(t.named, name)
}

func (t *tally) describe(check config.Check) string {
	objects := check.Objects.Kind + " " + strings.Join(t.named, ", ")
	if more := t.flawed - len(t.named); more > 0 {
		objects += fmt.Sprintf(" and %d more", more)
	}
	if check.Each == "" {
		return "it waits for " + objects + " to be ready"
	}
	return "it is false for " + objects
}

func describeSelection(objects config.CheckedObjects) string {
	text := objects.Kind
	if objects.Namespace != "" {
		text += " in the namespace " + objects.Namespace
	}
	if objects.Selector != "" {
		text += " with the labels " + strconv.Quote(objects.Selector)
	}
	return text
}
