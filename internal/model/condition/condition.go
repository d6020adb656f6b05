// Package condition compiles the CEL expressions of `rollout.checks`, and evaluates them on one object at a time. It touches nothing.
package condition

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/ext"
	"github.com/google/cel-go/interpreter"
)

const (
	// MaxLength is the most bytes in an expression.
	MaxLength = 2048
	// MaxCost is the most that one evaluation may cost, in CEL's units. Kubernetes has the same limit for a validation rule.
	MaxCost = 1_000_000

	maxNesting = 32
	// interruptEvery is after how many iterations of a macro an evaluation looks at its context.
	interruptEvery = 100
	variable       = "object"
)

// environment is built on first use, so that a cluster without checks does not pay for it. The libraries' versions are fixed, so
// that daemons of different releases accept the same expressions.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable(variable, cel.MapType(cel.StringType, cel.DynType)),
		cel.OptionalTypes(cel.OptionalTypesVersion(2)), ext.Strings(ext.StringsVersion(5)), cel.CrossTypeNumericComparisons(true),
		cel.ASTValidators(cel.ValidateRegexLiterals(), cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals()),
		cel.ParserRecursionLimit(maxNesting),
	)
})

// Condition is a compiled expression.
type Condition struct {
	text    string
	program cel.Program
}

// Compile refuses an expression that is malformed, or whose result may be something other than true or false.
func Compile(text string) (*Condition, error) {
	if len(text) > MaxLength {
		return nil, fmt.Errorf("it is longer than the limit of %d bytes", MaxLength)
	}
	env, err := environment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(text)
	if issues.Err() != nil {
		return nil, describe(issues.Errors()[0])
	}
	switch result := ast.OutputType(); {
	case result.IsExactType(cel.DynType):
		return nil, errors.New("its result may be of any type: compare it with something, as in `== true`")
	case !result.IsExactType(cel.BoolType):
		return nil, fmt.Errorf("its result is of the type %s, and must be true or false", result)
	}
	program, err := env.Program(ast, cel.EvalOptions(cel.OptOptimize), cel.CostLimit(MaxCost), cel.InterruptCheckFrequency(interruptEvery))
	if err != nil {
		return nil, err
	}
	return &Condition{text, program}, nil
}

func describe(issue *cel.Error) error {
	if at := issue.Location; at.Line() > 0 {
		return fmt.Errorf("%s, at %d:%d of the expression", issue.Message, at.Line(), at.Column()+1)
	}
	return errors.New(issue.Message)
}

// Eval reports whether the condition is true for an object, and what finding that out has cost. An error never quotes the object.
func (c *Condition) Eval(ctx context.Context, object map[string]any) (holds bool, cost uint64, _ error) {
	value, details, err := c.program.ContextEval(ctx, map[string]any{variable: object})
	if spent := details.ActualCost(); spent != nil {
		cost = *spent
	}
	if err != nil {
		return false, cost, c.withoutValues(err)
	}
	return value == types.True, cost, nil
}

// withoutValues replaces one of CEL's errors, which may quote the values that it was about.
func (c *Condition) withoutValues(err error) error {
	if ended, ok := errors.AsType[interpreter.EvalCancelledError](err); ok && ended.Cause == interpreter.CostLimitExceeded {
		return fmt.Errorf("costs more than the limit of %d", MaxCost)
	}
	// A key that the expression does not spell out has come from the object.
	if key, missing := strings.CutPrefix(err.Error(), "no such key: "); missing && key != "" && strings.Contains(c.text, "."+key) {
		return errors.New("has no field " + key)
	}
	return errors.New("cannot be evaluated")
}
