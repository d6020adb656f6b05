package handback

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/kubelet/config/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/internal/model/kubeletconfig"
	"github.com/skeg-project/skeg/internal/model/versions"
	"github.com/skeg-project/skeg/internal/node/kubeadm"
	"github.com/skeg-project/skeg/internal/node/probation"
	"github.com/skeg-project/skeg/internal/pkg/cmdline"
	"github.com/skeg-project/skeg/internal/pki/pki"
	"github.com/skeg-project/skeg/pkg/config"
)

const (
	flagsFile = kubeadm.KubeletDir + "/kubeadm-flags.env"
	dropInDir = "/etc/systemd/system/" + kubeadm.KubeletUnit + ".d"
	// envDropIn has the kubelet's changed environment, for which kubeadm has no file.
	envDropIn = dropInDir + "/90-environment-from-skeg.conf"

	configDirFlag = "config-dir"
	// sandboxFlag is the one flag that kubeadm has written and that later kubelets refuse.
	sandboxFlag                     = "pod-infra-container-image"
	lacksSandboxFlag versions.Minor = 35
)

var printedVersion = regexp.MustCompile(`\d+\.\d+\.\d+`)

// checkKubeletProgram refuses a packaged kubelet of another version than skeg's, since a kubelet cannot safely be downgraded in place.
func (n Node) checkKubeletProgram(ctx context.Context, findings *kubeadm.Findings) {
	if !n.runs(config.ComponentKubelet) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	program, want := n.Original.Kubelet.Command.Program, n.Current[config.ComponentKubelet].Settings.Version
	advice := fmt.Sprintf("install the packages kubelet, kubeadm and kubectl at %s, from the repository for v%s", want, versions.MinorOf(want))
	output, err := exec.CommandContext(ctx, n.onDisk(program), "--version").Output()
	if got := printedVersion.Find(output); err != nil {
		findings.Refuse(program, "it cannot be run (%v); %s", err, advice)
	} else if string(got) != want.String() {
		findings.Refuse(program, "its version is %q, and skeg's kubelet runs %s; %s", got, want, advice)
	}
}

func (p *plan) planKubeletSettings() {
	c := p.changesOf(config.ComponentKubelet)
	p.planKubeletConfig(c)
	p.planKubeletFlags(c)
	p.planKubeletEnv(c)
}

// fields are the top-level fields of a KubeletConfiguration, or of a merge patch for one.
type fields map[string]json.RawMessage

func fieldsOf(text []byte) (fields, error) {
	var all fields
	err := yaml.Unmarshal(text, &all)
	return union(all, nil), err
}

// text returns a field that is a string, or "".
func (f fields) text(name string) (value string) {
	_ = json.Unmarshal(f[name], &value)
	return value
}

func (f fields) setText(name, value string) { f[name], _ = json.Marshal(value) }

func (f fields) json() []byte {
	text, _ := json.Marshal(f) // what was decoded can be encoded again
	return text
}

// takeDropIns removes a node's own kubelet settings from its extraFiles, and returns them in the kubelet's order. skeg's kubelet reads
// them from its working directory. kubeadm's has them in its main file.
func takeDropIns(c config.Component) (texts []string) {
	if dirs := c.ExtraArgs[configDirFlag]; len(dirs) != 1 || path.Clean(dirs[0]) != "." {
		return nil
	}
	delete(c.ExtraArgs, configDirFlag)
	for _, name := range slices.Sorted(maps.Keys(c.ExtraFiles)) {
		if path.Ext(name) == ".conf" {
			texts = append(texts, c.ExtraFiles[name])
			delete(c.ExtraFiles, name)
		}
	}
	return texts
}

// configOf returns an instance's configuration without what skeg adds for its own sake.
func configOf(instance probation.Instance, files map[string]string) fields {
	in := instance.Settings.Inputs
	// skeg has written or validated all three.
	runs, _ := fieldsOf([]byte(instance.Pod.Files["config.yaml"]))
	given, _ := fieldsOf(in.Kubelet)
	all, _ := fieldsOf([]byte(kubeletconfig.Render(
		kubeletconfig.Inputs{Config: in.Kubelet, DNSDomain: in.DNSDomain, ServiceSubnets: in.ServiceSubnets},
		kubeletconfig.Node{ResolvConf: runs.text("resolvConf")},
	)))
	if given["serverTLSBootstrap"] == nil {
		delete(all, "serverTLSBootstrap") // under kubeadm, nothing approves the request
	}
	for _, text := range takeDropIns(settingsOf(instance)) {
		dropIn, _ := fieldsOf([]byte(text)) // the kubelet has accepted it
		merged, _ := jsonpatch.MergePatch(all.json(), dropIn.json())
		all, _ = fieldsOf(merged)
	}
	for name := range all {
		if value := all.text(name); value != "" {
			all.setText(name, withPaths(value, config.ComponentKubelet, files))
		}
	}
	return all
}

func (p *plan) planKubeletConfig(c changes) {
	file := p.Original.Kubelet.ConfigPath
	text := p.readOriginal(file)
	original, err := fieldsOf(text)
	if err != nil || len(original) == 0 {
		p.Refuse(file, "it is missing or damaged; write it again with `kubeadm upgrade node phase kubelet-config`")
		return
	}
	// Both calls get valid JSON objects.
	diff, _ := jsonpatch.CreateMergePatch(configOf(c.adopted, c.before.ExtraFiles).json(), configOf(c.current, c.after.ExtraFiles).json())
	patch, _ := fieldsOf(diff)
	if address := original.text("address"); patch["address"] == nil && p.moved(address) != address {
		patch.setText("address", p.moved(address))
	}
	if len(patch) > 0 {
		p.refuseSkegsKeys(c.name, "kubelet.config", string(diff))
		p.checkConfigDropIns(patch)
		merged, _ := jsonpatch.MergePatch(original.json(), patch.json())
		text, _ = yaml.JSONToYAML(merged)
	}
	if p.write(file, text, public) {
		p.Differs(file, "these will be as skeg runs them now: %s", strings.Join(slices.Sorted(maps.Keys(patch)), ", "))
	}

	var effective v1beta1.KubeletConfiguration
	_, _ = yaml.Unmarshal(p.Original.Kubelet.Config, &effective), json.Unmarshal(patch.json(), &effective)
	if effective.ServerTLSBootstrap {
		p.planKubeletPair(pki.KubeletServingPair)
	}
}

// checkConfigDropIns refuses a change that a file in the kubelet's --config-dir would override.
func (p *plan) checkConfigDropIns(patch fields) {
	for _, dir := range cmdline.Line(p.Original.Kubelet.Command.Args).Get(configDirFlag) {
		for _, file := range p.confFiles(dir) {
			dropIn, _ := fieldsOf(p.read(file))
			for _, name := range slices.Sorted(maps.Keys(patch)) {
				if dropIn[name] != nil {
					p.Refuse(file, "it sets %s, which has changed under skeg; move that field to %s", name, p.Original.Kubelet.ConfigPath)
				}
			}
		}
	}
}

func (n Node) confFiles(dir string) []string {
	names, _ := fs.Glob(os.DirFS(n.onDisk(dir)), "*.conf") // the pattern is valid
	return mapped(names, func(name string) string { return path.Join(dir, name) })
}

// flagsLine matches the line of kubeadm-flags.env, which kubeadm itself reads by splitting it at spaces.
var flagsLine = regexp.MustCompile(`(?m)^KUBELET_KUBEADM_ARGS="([^"]*)"`)

func (p *plan) planKubeletFlags(c changes) {
	const nodeIP = "node-ip"
	if runs := cmdline.Line(containerOf(c.current).Args).Get(nodeIP); !slices.Equal(runs, cmdline.Line(containerOf(c.adopted).Args).Get(nodeIP)) {
		c.flags[nodeIP] = runs
	}
	if versions.MinorOf(c.current.Settings.Version) >= lacksSandboxFlag && cmdline.Line(p.Original.Kubelet.Command.Args).Get(sandboxFlag) != nil {
		c.flags[sandboxFlag] = nil
	}
	for _, name := range slices.Sorted(maps.Keys(c.flags)) {
		if strings.ContainsFunc(strings.Join(c.flags[name], ""), func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("\"'\\`", r) }) {
			p.Refuse(string(c.name), "--%s has a space, a quote or a backslash, which kubeadm-flags.env cannot hold; change it, or use kubelet.config", name)
		}
		p.refuseOverride("--"+name, `--`+regexp.QuoteMeta(name)+`([=\s"']|$)`, append(p.confFiles(dropInDir), envFiles...))
	}

	text := string(p.readOriginal(flagsFile))
	if len(c.flags) > 0 {
		at := flagsLine.FindStringSubmatchIndex(text)
		if at == nil {
			p.Refuse(flagsFile, `the kubelet's flags have changed under skeg, and this file lacks the line that takes them; add KUBELET_KUBEADM_ARGS=""`)
			return
		}
		was := cmdline.Line(strings.Fields(text[at[2]:at[3]]))
		line := cmdline.WithAll(was, c.flags)
		if len(line) == 0 && len(was) > 0 {
			line = line.With("hostname-override", p.Original.Name) // `kubeadm upgrade` fails on a file without flags
		}
		if changed := was.Differences(line); len(changed) > 0 {
			text = text[:at[2]] + strings.Join(line, " ") + text[at[3]:]
			p.Differs(flagsFile, "these will be as skeg runs them now: %s", strings.Join(changed, ", "))
		}
	}
	if text != "" {
		p.write(flagsFile, []byte(text), public)
	}
}

// envFiles are where the packages let an operator set KUBELET_EXTRA_ARGS and other variables. They override all else.
var envFiles = []string{"/etc/default/kubelet", "/etc/sysconfig/kubelet"}

// refuseOverride refuses if one of the operator's own files has a setting that has changed, outside a comment.
func (p *plan) refuseOverride(setting, pattern string, files []string) {
	mentions := regexp.MustCompile(`^([^#;]*[\s"'=])?` + pattern)
	for _, file := range files {
		lines := strings.Split(string(p.read(file)), "\n")
		if at := slices.IndexFunc(lines, mentions.MatchString); at >= 0 && file != envDropIn {
			p.Refuse(fmt.Sprintf("%s:%d", file, at+1), "it sets %s, which has changed under skeg; remove it here, and the kubelet will get the present value", setting)
		}
	}
}

func (p *plan) planKubeletEnv(c changes) {
	names := c.changedEnv()
	// The drop-in of an earlier undo is part of the environment that was adopted, so its other lines stay.
	kept, header := string(p.read(envDropIn)), "# Changed since the adoption that "+path.Base(p.backupDir())+" belongs to.\n"
	text, _, _ := strings.Cut(kept, header)
	if len(names) > 0 {
		text += header + "[Service]\n"
	}
	for _, name := range names {
		p.refuseOverride(name, regexp.QuoteMeta(name)+"=", envFiles)
		if value, set := c.after.Env[name]; set {
			text += "Environment=" + strings.ReplaceAll(strconv.Quote(name+"="+value), "%", "%%") + "\n"
		} else {
			text += "UnsetEnvironment=" + name + "\n"
		}
	}
	if text != kept && p.write(envDropIn, []byte(text), secret) {
		p.Differs(envDropIn, "these will be as skeg runs them now: %s", strings.Join(names, ", "))
	}
}
