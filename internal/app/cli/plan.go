package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/pkg/resources"
)

// printPlan prints the answer to a dry run, and returns the error that sets the exit status.
func (a *app) printPlan(request *skegv1.ChangeRequest, plan *skegv1.ChangeResponse, result object, options changeOptions) error {
	text := describePlan(request, plan)
	if options.summary {
		text = summarisePlan(plan)
	}
	switch err := a.out.result(result, "%s", text); {
	case err != nil:
		return err
	case failures(plan) > 0:
		return errors.New(count(failures(plan), "object") + " would fail")
	case changesSomething(plan):
		return options.wouldChange()
	case plan.GetIncomplete() && options.exitCode:
		return errors.New("the objects could not be compared, so it is not known whether anything would change")
	default:
		return nil
	}
}

// wouldChange returns the result of a plan that has changes.
func (o changeOptions) wouldChange() error {
	if o.exitCode {
		return errWouldChange
	}
	return nil
}

// changesSomething reports whether applying would do anything. An object that is kept, such as an old CRD, stays in every plan.
func changesSomething(plan *skegv1.ChangeResponse) bool {
	return plan.GetChanged() || len(plan.GetSteps()) > 0 ||
		slices.ContainsFunc(plan.GetObjects(), func(object *skegv1.ObjectChange) bool { return object.GetAction() != "Keep" })
}

// describePlan puts the answer to a dry run into words.
func describePlan(request *skegv1.ChangeRequest, plan *skegv1.ChangeResponse) string {
	if !plan.GetChanged() && len(plan.GetSteps()) == 0 && len(plan.GetObjects()) == 0 {
		return describeChange(request, plan)
	}
	parts := []string{plan.GetDiff()}
	if versions := plan.GetVersions(); len(versions) > 0 {
		parts = append(parts, "Kubernetes moves to "+strings.Join(versions, ", then ")+".")
	}
	parts = append(parts, describeSteps(plan.GetSteps()), describeObjects(plan.GetObjects()), strings.TrimSpace(describeDependents(plan.GetDependents())))
	summary := fmt.Sprintf("Plan against revision %d: %s, %s", plan.GetRevision(), countSteps(plan.GetSteps()), count(len(plan.GetObjects()), "object"))
	if n := failures(plan); n > 0 {
		summary += fmt.Sprintf(", of which %d would fail", n)
	}
	if n := len(plan.GetWarnings()); n > 0 {
		summary += "; " + count(n, "warning") + " above"
	}
	return paragraphs(parts...) + summary + ". Nothing was changed."
}

// countSteps counts restarts, and the other kinds of step if there are any.
func countSteps(steps []*skegv1.Step) string {
	kinds := map[resources.StepKind]int{}
	for _, step := range steps {
		kinds[resources.StepKind(step.GetKind())]++
	}
	reboots, holds, rewrites := kinds[resources.StepReboot], kinds[resources.StepHold], kinds[resources.StepRewrite]
	text := count(len(steps)-reboots-holds-rewrites, "restart")
	if rewrites > 0 {
		text += ", " + count(rewrites, "rewrite")
	}
	if reboots > 0 {
		text += ", " + count(reboots, "reboot")
	}
	if holds > 0 {
		text += ", " + count(holds, "hold")
	}
	return text
}

// failures counts the objects of a plan that could not be applied.
func failures(plan *skegv1.ChangeResponse) (n int) {
	for _, object := range plan.GetObjects() {
		if object.GetAction() == "Fail" || object.GetAction() == "Conflict" {
			n++
		}
	}
	return n
}

// paragraphs ends each part that is not empty with a blank line.
func paragraphs(parts ...string) string {
	var text strings.Builder
	for _, part := range parts {
		if part != "" {
			text.WriteString(strings.TrimRight(part, "\n") + "\n\n")
		}
	}
	return text.String()
}

func describeSteps(steps []*skegv1.Step) string {
	if len(steps) == 0 {
		return ""
	}
	table := term.NewTable("STEP", "NODE", "COMPONENT", "CHANGE")
	for i, step := range steps {
		table.Add(strconv.Itoa(i+1), cmp.Or(step.GetNode(), "-"), cmp.Or(step.GetComponent(), "-"), step.GetChange())
	}
	return table.String()
}

func describeObjects(changes []*skegv1.ObjectChange) string {
	var text strings.Builder
	for _, change := range changes {
		text.WriteString(term.Line(describeObject(change)) + "\n")
		for line := range strings.Lines(change.GetDiff()) {
			text.WriteString("    " + strings.TrimSuffix(line, "\n") + "\n")
		}
	}
	return text.String()
}

func describeObject(change *skegv1.ObjectChange) string {
	heading := fmt.Sprintf("%s %s (add-on %s)", change.GetAction(), change.GetObject(), change.GetAddon())
	if change.GetReason() != "" {
		heading += ": " + change.GetReason()
	}
	return heading
}
