package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/skeg-project/skeg/internal/executor"
)

const defaultGrace = corev1.DefaultTerminationGracePeriodSeconds * time.Second

var namePattern = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{0,62}$`)

// inheritedEnv is all that a component sees of the daemon's environment.
var inheritedEnv = []string{
	"PATH", "HOME", "TMPDIR",
	"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "no_proxy", "all_proxy",
}

func checkName(name string) error {
	if !namePattern.MatchString(name) {
		return fmt.Errorf("%q is not a component name: use up to 63 lower-case letters, digits, dots and dashes", name)
	}
	return nil
}

// checkSpec refuses what a plain process cannot do.
func checkSpec(spec executor.Spec) error {
	if err := checkName(spec.Pod.Name); err != nil {
		return err
	}
	containers := spec.Pod.Spec.Containers
	if spec.Hash == "" || len(containers) != 1 || len(containers[0].Command) == 0 {
		return errors.New("the pod needs a hash, and exactly one container with a command")
	}
	for _, env := range containers[0].Env {
		if env.ValueFrom != nil || env.Name == "" || strings.Contains(env.Name, "=") {
			return fmt.Errorf("environment variable %q needs a plain name and a literal value", env.Name)
		}
	}
	for name := range spec.Files {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("file %q is outside the component's directory", name)
		}
	}
	return nil
}

// checkExecutable returns a path that stays right in the component's working directory.
func checkExecutable(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return exec.LookPath(path)
}

func environment(container corev1.Container) []string {
	env := []string{} // nil would mean the daemon's own
	for _, name := range inheritedEnv {
		if value, set := os.LookupEnv(name); set {
			env = append(env, name+"="+value)
		}
	}
	for _, variable := range container.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

func grace(pod *corev1.Pod) time.Duration {
	if seconds := pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		return time.Duration(*seconds) * time.Second
	}
	return defaultGrace
}
