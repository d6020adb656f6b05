package kubeadm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/skeg-project/skeg/internal/model/kubeletconfig"
	"github.com/skeg-project/skeg/pkg/config"
)

// object is a JSON mapping. The kubelet's Go type cannot tell a zero value from an omitted field.
type object = map[string]any

const defaultCRISocket = "unix:///run/containerd/containerd.sock"

// readKubelet reads the kubelet's files, and finds the Node's name.
func (m *Machine) readKubelet(findings *Findings) {
	k := &m.Kubelet
	given, _ := k.Command.flags()
	// systemd starts a service in the root directory.
	k.ConfigPath, k.Kubeconfig = from("/", given.last("config")), from("/", given.last("kubeconfig"))
	k.CertDir = from("/", cmp.Or(given.last("cert-dir"), KubeletDir+"/pki"))
	if k.ConfigPath == "" || k.Kubeconfig == "" {
		findings.Refuse(KubeletUnit, "the kubelet does not run with --config and --kubeconfig, as kubeadm's does")
	}
	var settings object
	if k.ConfigPath != "" {
		settings = m.readSettings(from("/", given.last("config-dir")), findings)
	}
	if settings != nil {
		k.Config, _ = json.Marshal(settings) // what was decoded can be encoded again
	}
	k.StaticPodPath = cmp.Or(from("/", given.last("pod-manifest-path")), textAt(settings, "staticPodPath"))
	// The kubelet does not read instance-config.yaml: kubeadm merges that file into the main one.
	k.CRISocket = cmp.Or(given.last("container-runtime-endpoint"), textAt(settings, "containerRuntimeEndpoint"), defaultCRISocket)
	if path.IsAbs(k.CRISocket) {
		k.CRISocket = "unix://" + k.CRISocket
	}

	file := cmp.Or(k.Kubeconfig, Dir+"/kubelet.conf")
	credentials, err := m.kubeconfig(file)
	if err != nil {
		findings.Refuse(file, "the kubelet's credentials cannot be read: %v", err)
	}
	var certified string
	if credentials.client != nil {
		certified = strings.TrimPrefix(credentials.client.Subject.CommonName, "system:node:")
	}
	if m.Name = cmp.Or(strings.ToLower(strings.TrimSpace(given.last("hostname-override"))), certified); m.Name == "" && err == nil {
		findings.Refuse(file, "it has no readable client certificate, which would tell the Node's name")
	}
}

// readSettings merges the kubelet's configuration file with its drop-ins. The result is nil if the file cannot be read.
func (m *Machine) readSettings(dropIns string, findings *Findings) object {
	read := func(file string) (settings object) {
		err := decodeFile(m, file, &settings)
		if err == nil && (settings["apiVersion"] != kubeletconfig.APIVersion || settings["kind"] != kubeletconfig.Kind) {
			err = fmt.Errorf("it is not a %s of %s", kubeletconfig.Kind, kubeletconfig.APIVersion)
		}
		if err != nil {
			findings.Refuse(file, "the kubelet's configuration cannot be read: %v", err)
			return nil
		}
		return settings
	}
	settings := read(m.Kubelet.ConfigPath)
	if settings == nil {
		return nil
	}
	for _, field := range []string{"staticPodPath", "resolvConf", "volumePluginDir", "podLogsDir", "authentication.x509.clientCAFile"} {
		if file := textAt(settings, field); file != "" {
			_ = unstructured.SetNestedField(settings, from(path.Dir(m.Kubelet.ConfigPath), file), strings.Split(field, ".")...) // the field exists
		}
	}
	if dropIns == "" {
		return settings
	}
	err := fs.WalkDir(os.DirFS(m.Locate(dropIns)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && path.Ext(name) == ".conf" {
			dropIn := read(path.Join(dropIns, name))
			settings = kubeletconfig.Merge(beneath(dropIn, settings), dropIn)
		}
		return err
	})
	if err != nil {
		findings.Refuse(dropIns, "the kubelet's drop-ins cannot be read: %v", err)
	}
	return settings
}

// beneath returns what a drop-in is merged with. The kubelet fills in its default thresholds of eviction first, so a drop-in adds to
// them, whereas the main file replaces them.
func beneath(dropIn, settings object) object {
	const field = "evictionHard"
	if dropIn[field] == nil || settings[field] != nil {
		return settings
	}
	return kubeletconfig.Merge(settings, object{field: object{
		"memory.available": "100Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%", "imagefs.available": "15%", "imagefs.inodesFree": "5%",
	}})
}

func objectOf(text config.JSON) object {
	decoded := object{}
	_ = decodeYAML(text, &decoded) // the text has been decoded before
	return kubeletconfig.Merge(decoded)
}

// textAt returns the scalar at a dotted path as text, or "".
func textAt(settings object, field string) string {
	value, _, _ := unstructured.NestedFieldNoCopy(settings, strings.Split(field, ".")...)
	if value == nil {
		return ""
	}
	return fmt.Sprint(value)
}
