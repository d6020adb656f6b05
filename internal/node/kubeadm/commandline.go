package kubeadm

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/pkg/cmdline"
	"github.com/skeg-project/skeg/pkg/config"
)

// flag is all the uses of one flag.
type flag struct {
	values config.Arg
	// where is the place of the last use.
	where string
}

// flags are a program's flags, by name.
type flags map[string]flag

// last returns the value that a flag which takes only one has in effect, or "".
func (f flags) last(name string) string {
	if values := f[name].values; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

func (f flags) has(name string) bool { return len(f[name].values) > 0 }

// word is one argument of a program.
type word struct{ text, where string }

// parseFlags returns the flags, and the words that belong to none.
func parseFlags(words []word) (parsed flags, stray []word) {
	var line cmdline.Line
	for _, w := range words {
		line = append(line, w.text)
	}
	parsed = flags{}
	for _, f := range line.Flags() {
		if f.Name == "" {
			stray = append(stray, words[f.Index])
		} else {
			parsed[f.Name] = flag{append(parsed[f.Name].values, f.Value), words[f.Index].where}
		}
	}
	return parsed, stray
}

var variableUse = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

// expand replaces $(NAME) and $$ as the kubelet does. A variable that is not set stays as it is written.
func expand(text string, env map[string]string) string {
	return variableUse.ReplaceAllStringFunc(text, func(use string) string {
		if use == "$$" {
			return "$"
		}
		if value, set := env[use[2:len(use)-1]]; set {
			return value
		}
		return use
	})
}

func environment(container *corev1.Container) map[string]string {
	env := map[string]string{}
	for _, variable := range container.Env {
		if variable.ValueFrom == nil {
			env[variable.Name] = expand(variable.Value, env)
		}
	}
	return env
}

// commandLine returns the words with which a container's program is started, the program first.
func commandLine(container *corev1.Container, at func(steps ...string) string) (words []word) {
	env := environment(container)
	for i, text := range container.Command {
		words = append(words, word{expand(text, env), at("command", strconv.Itoa(i))})
	}
	for i, text := range container.Args {
		words = append(words, word{expand(text, env), at("args", strconv.Itoa(i))})
	}
	return words
}

// flags returns the kubelet's flags.
func (c Command) flags() (flags, []word) { return parseFlags(wordsAt(KubeletUnit, c.Args)) }

func wordsAt(where string, args []string) (words []word) {
	for _, arg := range args {
		words = append(words, word{arg, where})
	}
	return words
}

// items returns the items of a flag that takes comma-separated lists.
func items(values ...string) (all []string) {
	for item := range strings.SplitSeq(strings.Join(values, ","), ",") {
		all = append(all, strings.TrimSpace(item))
	}
	return slices.DeleteFunc(all, func(item string) bool { return item == "" })
}

// sameValue reports whether a flag's value means the same as a default.
func sameValue(value, standard string) bool {
	if truth, err := strconv.ParseBool(value); err == nil && (standard == "true" || standard == "false") {
		value = strconv.FormatBool(truth)
	}
	return value == standard
}
