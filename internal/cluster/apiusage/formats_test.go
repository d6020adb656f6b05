package apiusage

import (
	"testing"

	"github.com/skeg-project/skeg/internal/node/statedir"
	"github.com/skeg-project/skeg/internal/testing/golden"
)

func TestReleasedFormatsAreUnchanged(t *testing.T) {
	var facts golden.Facts
	golden.Record[Record](&facts, "usage")
	facts.Value("path", statedir.Dir("/state").APIUsage())
	facts.Check(t)
}
