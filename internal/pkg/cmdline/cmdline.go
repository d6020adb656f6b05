// Package cmdline reads and edits the flags of a program that takes no other arguments, as Kubernetes' components and etcd do.
package cmdline

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Line is a program's words. An edit leaves every other flag as it was written, and where it was.
type Line []string

// Flag is one use of a flag. A word that belongs to no flag has no name.
type Flag struct {
	Name, Value string
	// Words spell the flag, and Index is the place of the first in the line.
	Words []string
	Index int
}

var (
	looksLikeFlag = regexp.MustCompile(`^--?[A-Za-z]`).MatchString
	verbosity     = regexp.MustCompile(`^-v(\d+)$`)
)

// Flags splits the line. It knows "--name=value", "--name value", "--name" and "-v2". An underscore in a name means a hyphen.
func (l Line) Flags() (all []Flag) {
	for i := 0; i < len(l); i++ {
		f := Flag{Words: l[i : i+1], Index: i}
		if looksLikeFlag(l[i]) {
			name, value, joined := strings.Cut(verbosity.ReplaceAllString(l[i], "-v=$1"), "=")
			f.Name, f.Value = strings.ReplaceAll(strings.TrimLeft(name, "-"), "_", "-"), value
			switch {
			case joined:
			case i+1 < len(l) && !looksLikeFlag(l[i+1]):
				f.Value, f.Words = l[i+1], l[i:i+2]
				i++
			default:
				f.Value = "true"
			}
		}
		all = append(all, f)
	}
	return all
}

// Get returns a flag's values, in order.
func (l Line) Get(name string) (values []string) {
	for _, f := range l.Flags() {
		if f.Name == name {
			values = append(values, f.Value)
		}
	}
	return values
}

// With returns the line with other values for a flag. With no values, the flag is removed.
func (l Line) With(name string, values ...string) Line {
	if slices.Equal(l.Get(name), values) {
		return l
	}
	var line, words Line
	for _, value := range values {
		words = append(words, "--"+name+"="+value)
	}
	for _, f := range l.Flags() {
		if f.Name == name {
			line, words = append(line, words...), nil
		} else {
			line = append(line, f.Words...)
		}
	}
	return append(line, words...)
}

// WithAll is like With, for several flags.
func WithAll[Values ~[]string](l Line, flags map[string]Values) Line {
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		l = l.With(name, flags[name]...)
	}
	return l
}

// Differences names the flags that other has with other values, or not at all, or in addition.
func (l Line) Differences(other Line) (names []string) {
	for _, f := range slices.Concat(l.Flags(), other.Flags()) {
		if f.Name != "" && !slices.Equal(l.Get(f.Name), other.Get(f.Name)) {
			names = append(names, "--"+f.Name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
