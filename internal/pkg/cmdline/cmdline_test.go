package cmdline

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnEditOfFlagsChangesThoseFlagsAndNoOtherWord(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	names := []string{"a", "a-b", "a-b-c", "b", "v"}
	for range 2000 {
		edits := map[string][]string{}
		for range random.IntN(4) {
			var values []string
			for range random.IntN(3) {
				values = append(values, pick("", "1", "x=y", "two words", "--a", "true"))
			}
			edits[pick(names...)] = values
		}

		line, untouched, want := Line{"program"}, []string{"program"}, map[string][]string{}
		for range random.IntN(8) {
			name, value := pick(names...), pick("1", "x=y", "two words")
			spelt := pick("--", "-") + pick(name, strings.ReplaceAll(name, "-", "_"))
			words := [][]string{{spelt + "=" + value}, {spelt, value}, {spelt}}[random.IntN(3)]
			if words[len(words)-1] == spelt {
				value = "true"
			}
			line, want[name] = append(line, words...), append(want[name], value)
			if _, edited := edits[name]; !edited {
				untouched = append(untouched, words...)
			}
		}

		before := slices.Clone(line)
		got := WithAll(line, edits)
		require.Equal(t, before, line, "the original was changed")
		require.Equal(t, got, WithAll(got, edits), "%q with %q twice", line, edits)
		rest := got
		maps.Copy(want, edits)
		for name, values := range want {
			require.Equal(t, values, got.Get(name), "--%s of %q with %q", name, line, edits)
			if _, edited := edits[name]; edited {
				rest = rest.With(name)
			}
		}
		require.Equal(t, untouched, []string(rest), "%q with %q", line, edits)
	}
}

func TestEverySpellingOfAFlagIsRead(t *testing.T) {
	words := []string{"program", "-v2", "--max_pods", "-1", "--on", "--empty=", "--pair=a=b", "stray"}
	line := Line(words)
	require.Equal(t, []Flag{
		{Words: words[0:1]},
		{Name: "v", Value: "2", Words: words[1:2], Index: 1},
		{Name: "max-pods", Value: "-1", Words: words[2:4], Index: 2},
		{Name: "on", Value: "true", Words: words[4:5], Index: 4},
		{Name: "empty", Words: words[5:6], Index: 5},
		{Name: "pair", Value: "a=b", Words: words[6:7], Index: 6},
		{Words: words[7:8], Index: 7},
	}, line.Flags())
	require.Equal(t, []string{"--new", "--on"}, line.Differences(line.With("on").With("new", "1").With("v", "2")))
}
