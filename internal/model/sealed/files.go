package sealed

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/skeg-project/skeg/pkg/config"
)

// notAnInput matches the flags whose values look like absolute paths, but name no file to read. What a component writes lands in
// the copy's own directory.
var notAnInput = regexp.MustCompile(`-(path|paths|dir|prefix)$|^log-(file|outputs)$`)

// nodeFile is a file of the node that a flag names.
type nodeFile struct{ flag, path string }

func (s section) nodeFiles() (files []nodeFile) {
	for _, flag := range slices.Sorted(maps.Keys(s.ExtraArgs)) {
		for _, value := range s.list(flag) {
			if path, _, _ := strings.Cut(value, ":"); strings.HasPrefix(path, "/") && !notAnInput.MatchString(flag) {
				files = append(files, nodeFile{flag, path})
			}
		}
	}
	return files
}

// FindMissingFiles sets MissingFiles from the restored configuration, which is known to work on the nodes. A file that only the
// change names is never set aside, because its path may be the very mistake.
func (r *Record) FindMissingFiles(restored *config.Cluster, present func(path string) bool) error {
	for _, s := range sections(restored) {
		for _, file := range s.nodeFiles() {
			if present(file.path) {
				continue
			}
			if file.flag == encryptionFlag {
				return fmt.Errorf("%s: the keys to the cluster's Secrets are in %s, which no snapshot holds; "+
					"put the nodes' file at that path on this machine, and name it with --node-file", s.field(file.flag), file.path)
			}
			r.MissingFiles = append(r.MissingFiles, file.path)
		}
	}
	return nil
}
