package change

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/internal/configdoc"
)

// Field is a value for a dotted path, such as "kubernetes.version".
type Field struct{ Path, Value string }

// Complete writes the fields that a document leaves out into it, and checks the result.
// Problems are reported at the lines where the operator wrote them, not where the insertions moved them.
func Complete(document configdoc.Source, check func(configdoc.Source) error, fields ...Field) (configdoc.Source, error) {
	completed := document
	var filled []string
	for _, field := range fields {
		next, err := configdoc.Default(completed, field.Value, strings.Split(field.Path, ".")...)
		if err != nil {
			return document, err
		}
		if !bytes.Equal(next.Text, completed.Text) {
			filled = append(filled, field.Path)
		}
		completed = next
	}
	err := check(completed)
	if err == nil || len(filled) == 0 {
		return completed, err
	}
	if original, ok := errors.AsType[*configdoc.Error](check(document)); ok {
		problems := slices.DeleteFunc(original.Problems, func(p configdoc.Problem) bool { return slices.Contains(filled, p.Path) })
		if len(problems) > 0 {
			return document, &configdoc.Error{Problems: problems}
		}
	}
	return document, err
}
