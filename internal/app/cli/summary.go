package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pkg/term"
)

// The limits keep a summary well below the 65,536 characters of a comment on GitHub.
const (
	maxSummaryItems = 20
	maxSummaryWidth = 400
)

// summarisePlan returns a plan as short Markdown, without diffs. It counts objects, and lists only those that a reviewer must not miss.
func summarisePlan(plan *skegv1.ChangeResponse) string {
	verdict := fmt.Sprintf("**No changes** against revision %d.", plan.GetRevision())
	if changesSomething(plan) {
		verdict = fmt.Sprintf("**Plan against revision %d:** %s, %s.",
			plan.GetRevision(), countSteps(plan.GetSteps()), count(len(plan.GetObjects()), "object"))
	} else if plan.GetIncomplete() {
		verdict = fmt.Sprintf("**The plan against revision %d is incomplete.**", plan.GetRevision())
	}
	if versions := plan.GetVersions(); len(versions) > 0 {
		verdict += " Kubernetes moves to " + strings.Join(versions, ", then ") + "."
	}
	var warnings []string
	for _, warning := range plan.GetWarnings() {
		warnings = append(warnings, code(warning))
	}
	return strings.TrimSpace(paragraphs(
		verdict,
		bullets("Would fail", objectsWith(plan, "Fail", "Conflict")),
		bullets("Deletions", objectsWith(plan, "Delete", "Replace")),
		bullets("Warnings", warnings),
		bullets("Restarts", restartCounts(plan.GetSteps())),
		bullets("Add-ons", objectCounts(plan.GetObjects())),
	))
}

func objectsWith(plan *skegv1.ChangeResponse, actions ...string) (items []string) {
	for _, change := range plan.GetObjects() {
		if slices.Contains(actions, change.GetAction()) {
			items = append(items, code(describeObject(change)))
		}
	}
	return items
}

func restartCounts(steps []*skegv1.Step) (items []string) {
	counts := map[string]int{}
	for _, step := range steps {
		if step.GetComponent() != "" {
			counts[step.GetComponent()]++
		}
	}
	for _, component := range slices.Sorted(maps.Keys(counts)) {
		items = append(items, fmt.Sprintf("%s: %d", code(component), counts[component]))
	}
	return items
}

func objectCounts(changes []*skegv1.ObjectChange) (items []string) {
	counts := map[string]map[string]int{}
	for _, change := range changes {
		if counts[change.GetAddon()] == nil {
			counts[change.GetAddon()] = map[string]int{}
		}
		counts[change.GetAddon()][change.GetAction()]++
	}
	for _, addon := range slices.Sorted(maps.Keys(counts)) {
		var parts []string
		for _, action := range slices.Sorted(maps.Keys(counts[addon])) {
			parts = append(parts, fmt.Sprintf("%s %d", action, counts[addon][action]))
		}
		items = append(items, code(addon)+": "+strings.Join(parts, ", "))
	}
	return items
}

// bullets returns a list under a title, or "" if there are no items.
func bullets(title string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	if extra := len(items) - maxSummaryItems; extra > 0 {
		items = append(items[:maxSummaryItems:maxSummaryItems], fmt.Sprintf("and %d more", extra))
	}
	return title + ":\n\n- " + strings.Join(items, "\n- ")
}

// code returns text as one Markdown code span, so that a name or a message cannot become markup.
func code(text string) string {
	return "`" + strings.ReplaceAll(ansi.Truncate(term.Line(text), maxSummaryWidth, "…"), "`", "'") + "`"
}
