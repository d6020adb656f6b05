package staticpod

import (
	"maps"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/pkg/config"
)

// flags are skeg's defaults for a component, by name.
type flags map[string]string

// experimental begins the names of etcd's flags before they become stable. etcd 3.6 knows both names, and refuses to be given both.
const experimental = "experimental-"

// FlagOfVariable returns the flag that a component reads from an environment variable. Only etcd reads any.
func FlagOfVariable(name config.ComponentName, variable string) (flag string, ok bool) {
	flag, ok = strings.CutPrefix(variable, "ETCD_")
	return strings.ToLower(strings.ReplaceAll(flag, "_", "-")), ok && name == config.ComponentEtcd
}

// yieldTo drops the default flags that conflict with the operator's flags or environment variables. The component would
// refuse to start with both.
func (f flags) yieldTo(name config.ComponentName, args map[string]config.Arg, env map[string]string) flags {
	if len(args["authorization-config"]) > 0 {
		delete(f, "authorization-mode")
	}
	for variable := range env {
		if flag, ok := FlagOfVariable(name, variable); ok {
			delete(f, flag)
			delete(f, strings.TrimPrefix(flag, experimental))
		}
	}
	for flag, values := range args {
		if stable, ok := strings.CutPrefix(flag, experimental); ok && len(values) > 0 && name == config.ComponentEtcd {
			delete(f, stable)
		}
	}
	return f
}

// mergeFlags merges the operator's flags over the defaults, and returns arguments in a stable order. A flag's name and
// value always form one argument, whatever characters the value has.
func mergeFlags(defaults flags, extra map[string]config.Arg) []string {
	all := map[string]config.Arg{}
	for name, value := range defaults {
		all[name] = config.Arg{value}
	}
	maps.Copy(all, extra)

	// Enabling another admission plugin must not turn NodeRestriction off. Only disable-admission-plugins does that.
	const enable, disable = "enable-admission-plugins", "disable-admission-plugins"
	if own, ok := defaults[enable]; ok && len(all[enable]) > 0 {
		plugins := commaSeparated(extra[enable])
		if !slices.Contains(plugins, own) && !slices.Contains(commaSeparated(extra[disable]), own) {
			plugins = append([]string{own}, plugins...)
		}
		all[enable] = config.Arg{strings.Join(plugins, ",")}
	}

	var args []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		for _, value := range all[name] {
			args = append(args, "--"+name+"="+value)
		}
	}
	return args
}

func commaSeparated(values config.Arg) []string {
	return strings.FieldsFunc(strings.Join(values, ","), func(r rune) bool { return r == ',' })
}

// flagValue returns the last value of a flag in rendered arguments, or "".
func flagValue(args []string, name string) string {
	for _, arg := range slices.Backward(args) {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}
