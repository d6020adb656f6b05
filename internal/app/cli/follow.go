package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
	"github.com/skeg-project/skeg/internal/pkg/term"
	"github.com/skeg-project/skeg/pkg/client"
	"github.com/skeg-project/skeg/pkg/resources"
)

// follow shows a rollout's progress and returns the last message, which has an outcome.
func (a *app) follow(ctx context.Context, request *skegv1.AwaitRequest) (*skegv1.Progress, error) {
	ctx = client.OnOutage(ctx, func(err error) { a.screen.Say("%s; retrying", explain(ctx, err)) })
	defer a.screen.Keep()
	var last *skegv1.Progress
	printed, toldOfSoak := map[string]string{}, request.GetTolerateSoak()
	for progress, err := range a.client.Await(ctx, request) {
		if err != nil && ctx.Err() != nil {
			if last != nil {
				a.screen.Say("%s", describeOutcome(last))
			}
			return nil, errors.New(endOf(ctx, "stopped watching") + ", but the rollout carries on: " +
				"follow it with 'skegctl rollout status --wait', or undo it with 'skegctl rollout abort'")
		}
		if err != nil {
			return nil, err
		}
		if last = progress; a.screen.Live() {
			a.screen.Draw(frameOf(progress))
		} else {
			a.printChanges(progress, printed)
		}
		if !toldOfSoak && progress.GetReasonCode() == string(resources.ReasonUpgradeSoaking) {
			toldOfSoak = true
			a.screen.Say("This command waits through the soak, until the upgrade has ended. Ctrl-C stops only the waiting.")
		}
	}
	return last, nil
}

// printChanges prints a line for each step, add-on or status that has changed since it was last printed.
func (a *app) printChanges(progress *skegv1.Progress, printed map[string]string) {
	report := func(subject, message string) {
		if printed[subject] != message {
			printed[subject] = message
			a.screen.Say("%s", term.Line(message))
		}
	}
	for i, step := range progress.GetSteps() {
		if resources.StepState(step.GetState()) != resources.StepPending {
			report(fmt.Sprint("step ", progress.GetRevision(), i), fmt.Sprintf("[%d/%d] %s: %s", i+1, len(progress.GetSteps()), describeStep(step), step.GetState()))
		}
	}
	if progress.GetOutcome() != skegv1.Outcome_OUTCOME_UNSPECIFIED {
		return
	}
	for _, addon := range progress.GetAddons() {
		// Counts change many times a second while objects are applied.
		if addon.GetPending() == 0 && addon.GetApplied()+addon.GetFailed() > 0 {
			report("add-on "+addon.GetName(), describeAddon(addon))
		}
	}
	for _, d := range blocking(progress) {
		report("dependent "+d.GetKind()+" "+d.GetName(), strings.TrimSpace(d.GetKind()+" "+d.GetName())+": "+d.GetReason())
	}
	report("status", headline(progress))
}

func describeStep(step *skegv1.Step) string {
	if step.GetNode() == "" {
		return step.GetChange()
	}
	return fmt.Sprintf("%s %s (%s)", step.GetNode(), step.GetComponent(), step.GetChange())
}

func headline(progress *skegv1.Progress) string {
	parts := []string{fmt.Sprintf("Revision %d", progress.GetRevision()), progress.GetPhase(), progress.GetMessage()}
	if rotation := progress.GetRotation(); rotation != nil {
		parts[0] += " (" + rotation.GetSummary() + ")"
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ": ")
}

var stepColours = map[string]term.Colour{
	string(resources.StepRunning): term.Yellow, string(resources.StepDone): term.Green, string(resources.StepFailed): term.Red,
}

func frameOf(progress *skegv1.Progress) term.Frame {
	frame := term.Frame{Colours: stepColours}
	if progress.GetOutcome() == skegv1.Outcome_OUTCOME_UNSPECIFIED {
		frame.Status = headline(progress)
	}
	// The status line tells of a step that has no node.
	if steps := slices.DeleteFunc(slices.Clone(progress.GetSteps()), func(s *skegv1.Step) bool { return s.GetNode() == "" }); len(steps) > 0 {
		frame.Tables = append(frame.Tables, stepGrid(steps))
	}
	if addons := progress.GetAddons(); len(addons) > 0 && frame.Status != "" {
		table := term.NewTable("ADD-ON", "APPLIED", "READY", "FAILED", "PENDING")
		for _, addon := range addons {
			table.Add(addon.GetName(), fmt.Sprint(addon.GetApplied()), fmt.Sprint(addon.GetReady()), fmt.Sprint(addon.GetFailed()), fmt.Sprint(addon.GetPending()))
		}
		frame.Tables = append(frame.Tables, table)
	}
	if dependents := blocking(progress); len(dependents) > 0 && frame.Status != "" {
		frame.Tables = append(frame.Tables, dependentsTable(dependents))
	}
	return frame
}

// stepGrid has a row for each node and a column for each component. If a component restarts twice, as in the two halves
// of an upgrade, its cell shows the first step that is not done.
func stepGrid(steps []*skegv1.Step) *term.Table {
	var nodes, components []string
	states := map[[2]string]string{}
	for _, step := range steps {
		nodes = append(nodes, step.GetNode())
		if !slices.Contains(components, step.GetComponent()) {
			components = append(components, step.GetComponent())
		}
		cell := [2]string{step.GetNode(), step.GetComponent()}
		if state := states[cell]; state == "" || resources.StepState(state) == resources.StepDone {
			states[cell] = step.GetState()
		}
	}
	slices.Sort(nodes)
	table := term.NewTable(append([]string{"NODE"}, components...)...)
	for _, node := range slices.Compact(nodes) {
		row := []string{node}
		for _, component := range components {
			row = append(row, cmp.Or(states[[2]string{node, component}], "-"))
		}
		table.Add(row...)
	}
	return table
}

func describeAddon(addon *skegv1.AddonProgress) string {
	text := fmt.Sprintf("add-on %s: %d applied, %d ready", addon.GetName(), addon.GetApplied(), addon.GetReady())
	if addon.GetFailed() > 0 {
		text += fmt.Sprintf(", %d failed", addon.GetFailed())
	}
	if addon.GetPending() > 0 {
		text += fmt.Sprintf(", %d pending", addon.GetPending())
	}
	return text
}

// describeFailure returns lines to append to a message, each with a newline before it.
func describeFailure(failure *skegv1.Failure) string {
	if failure == nil {
		return ""
	}
	text := "\n" + failure.GetReason()
	if failure.GetComponent() != "" {
		text = fmt.Sprintf("\n%s on %s: %s", failure.GetComponent(), failure.GetNode(), failure.GetReason())
	}
	if len(failure.GetLog()) > 0 {
		text += "\nIts last lines:"
	}
	for _, line := range failure.GetLog() {
		text += "\n  | " + term.Line(line)
	}
	return text
}

// describeOutcome returns a progress's message, then its failure and its add-ons.
func describeOutcome(progress *skegv1.Progress) string {
	text := cmp.Or(progress.GetMessage(), headline(progress)) + describeFailure(progress.GetFailure())
	for _, addon := range progress.GetAddons() {
		text += "\n" + describeAddon(addon)
		for _, problem := range addon.GetProblems() {
			text += "\n  " + term.Line(problem)
		}
	}
	return text + describeDependents(progress.GetRotation().GetDependents())
}

// printOutcome prints how a rollout ended, and returns an error if it failed.
func (a *app) printOutcome(last *skegv1.Progress, result object) error {
	if last.GetOutcome() != skegv1.Outcome_OUTCOME_CONVERGED {
		return a.fail(result, describeOutcome(last))
	}
	return a.out.result(result, "%s", describeOutcome(last))
}
