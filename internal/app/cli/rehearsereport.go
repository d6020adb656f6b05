package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/skeg-project/skeg/internal/app/rehearsal"
	"github.com/skeg-project/skeg/internal/model/sealed"
	"github.com/skeg-project/skeg/internal/pkg/term"
)

var errRehearsalFailed = errors.New("the rehearsal failed, and the cluster was not changed")

// printReport prints a report, and returns failure unless it has passed.
func (a *app) printReport(report *rehearsal.Report, text string, failure error) error {
	encoded, err := json.Marshal(report)
	if err != nil {
		return err
	}
	result, err := objectOfJSON(encoded)
	if err != nil {
		return err
	}
	if err := a.out.result(result, "%s", strings.TrimSpace(text)); err != nil || report.Passed {
		return err
	}
	return failure
}

func describeRehearsal(report *rehearsal.Report, triedChange bool) string {
	var verdict string
	switch {
	case !report.Passed:
	case triedChange && !report.Changed:
		verdict = "The rehearsal passed, but there was nothing to change."
	default:
		verdict = "The rehearsal passed."
	}
	before := "Stored objects"
	if triedChange {
		before = "Stored objects before the change"
	}
	return paragraphs(describeCopy(report), describeRehearsedSteps(report.Steps),
		describeCensus(before, report.Before)+describeCensus("Stored objects after the change", report.After),
		describeOmissions("Not rehearsed", report.NotRehearsed), describeFailures(report.Failures)) + verdict
}

// keepStorageOmissions drops the omissions that say nothing about a backup's data.
func keepStorageOmissions(report *rehearsal.Report) {
	report.NotRehearsed = slices.DeleteFunc(report.NotRehearsed, func(o sealed.Omission) bool {
		return !slices.Contains([]sealed.Code{sealed.CodeKMS, sealed.CodeNodeFile, sealed.CodeConversionWebhook, sealed.CodeAggregatedAPI}, o.Code)
	})
}

func describeVerification(report *rehearsal.Report) string {
	var verdict string
	switch {
	case !report.Passed:
	case report.Before.Skipped > 0:
		verdict = fmt.Sprintf("The backup boots, but %s could not be checked here.", count(report.Before.Skipped, "object"))
	default:
		verdict = "The backup boots, and every object in it can be read."
	}
	return paragraphs(describeCopy(report), describeCensus("Stored objects", report.Before),
		describeOmissions("Not verified", report.NotRehearsed), describeFailures(report.Failures)) + verdict
}

func describeCopy(report *rehearsal.Report) string {
	return fmt.Sprintf("Cluster %s as it was at %s, on Kubernetes %s.", report.Cluster, report.Taken.UTC().Format(time.RFC3339), report.Version)
}

func describeRehearsedSteps(steps []rehearsal.Step) string {
	if len(steps) == 0 {
		return ""
	}
	table := term.NewTable("STEP", "COMPONENT", "CHANGE", "STATE")
	for i, step := range steps {
		table.Add(strconv.Itoa(i+1), cmp.Or(string(step.Component), "-"), step.Change, string(step.State))
	}
	return table.String()
}

func describeCensus(title string, census *rehearsal.Census) string {
	if census == nil {
		return ""
	}
	text := fmt.Sprintf("%s: %d of %d read", title, census.Read, census.Stored)
	if census.Skipped > 0 {
		text += fmt.Sprintf(", %d skipped", census.Skipped)
	}
	if len(census.Unreadable) > 0 {
		text += fmt.Sprintf(", %d unreadable", len(census.Unreadable))
	}
	text += ".\n"
	for i, object := range census.Unreadable {
		if i == shownItems {
			return text + fmt.Sprintf("  and %d more, which -o json lists\n", len(census.Unreadable)-i)
		}
		text += "  " + term.Line(object.Key+": "+object.Reason) + "\n"
	}
	return text
}

func describeOmissions(title string, omissions sealed.Omissions) string {
	if len(omissions) == 0 {
		return ""
	}
	text := title + ":"
	for _, omission := range omissions {
		text += "\n  " + term.Line(omission.Name+": "+omission.Reason)
	}
	return text
}

func describeFailures(failures []rehearsal.Failure) string {
	if len(failures) == 0 {
		return ""
	}
	text := "Failed:"
	if failures[0].Stage == rehearsal.StageStart {
		text = "The copy did not start from the snapshot:"
	}
	for _, failure := range failures {
		text += "\n  " + term.Line(failure.Subject+": "+failure.Reason)
		for _, line := range failure.Log {
			text += "\n  | " + term.Line(line)
		}
	}
	return text
}
