package faults

import (
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// askForSecrets records what a reader is told, and a support archive.
func (r *run) askForSecrets() {
	reader := filepath.Join(r.Dir, "reader")
	must(os.WriteFile(reader, []byte(r.ctl("credentials", "--role", "reader")), 0o600))
	for _, question := range []string{
		"history", "config show", "config show --revision 1",
		"get clusterconfigs -o json", "get rollouts -o json", "get manifeststatuses -o json", "get staticpods -o json -n n1,n2,n3",
	} {
		r.note("a reader's "+question, r.ctl(append(strings.Fields(question), "--skegconfig", reader)...))
	}

	path := filepath.Join(r.Dir, "support.tar.gz")
	r.ctl("support", path)
	archive := got(os.Open(path))
	defer archive.Close()
	r.note("the support archive", string(got(io.ReadAll(got(gzip.NewReader(archive))))))
}

// readKeys adds one line of each of a node's private keys to the secrets. It skips the first line, which is mostly the
// same in all keys.
func (h *History) readKeys(n *node) {
	for _, pattern := range []string{"pki/*.key", "pki/etcd/*.key"} {
		for _, path := range got(filepath.Glob(n.path(pattern))) {
			if lines := strings.Split(string(got(os.ReadFile(path))), "\n"); len(lines) > 3 {
				h.Secrets["the key "+path+" at "+clock(time.Now())] = lines[2]
			}
		}
	}
}
