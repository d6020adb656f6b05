package preflight

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/skeg-project/skeg/pkg/config"
)

// EncryptionFlag is the API server's flag that names its encryption configuration.
const EncryptionFlag = "encryption-provider-config"

// EncryptionKey is one key, or one provider without keys, in an API server's EncryptionConfiguration.
type EncryptionKey struct {
	provider, name string
	// secret is empty if the key is not in the file: for skeg's own key, for a KMS, and for no encryption.
	secret string
}

func (k EncryptionKey) String() string {
	if k == plaintext {
		return "no encryption (the identity provider)"
	}
	return fmt.Sprintf("the %s key %q", k.provider, k.name)
}

func (k EncryptionKey) matches(other EncryptionKey) bool {
	return k.provider == other.provider && k.name == other.name && (k.secret == other.secret || k.secret == "" || other.secret == "")
}

var plaintext = EncryptionKey{provider: "identity"}

// Encryption has the keys for each resource pattern. The first key encrypts, and all keys decrypt.
type Encryption map[string][]EncryptionKey

// EncryptionOf returns the keys that an API server with these settings uses. It returns nil if the EncryptionConfiguration is
// not among the extraFiles, or if the API server would refuse it. skegKey is the name of skeg's own key.
func EncryptionOf(apiServer config.Component, skegKey string) Encryption {
	values, custom := apiServer.ExtraArgs[EncryptionFlag]
	switch {
	case !custom:
		return Encryption{"secrets": {{provider: "secretbox", name: skegKey}, plaintext}}
	case len(values) == 0:
		return Encryption{}
	}
	var file struct {
		Resources []struct {
			Resources []string
			Providers []map[string]struct {
				Name string
				Keys []struct{ Name, Secret string }
			}
		}
	}
	if yaml.Unmarshal([]byte(apiServer.ExtraFiles[path.Clean(values[len(values)-1])]), &file) != nil || len(file.Resources) == 0 {
		return nil
	}
	encryption := Encryption{}
	for _, entry := range file.Resources {
		var keys []EncryptionKey
		for _, providers := range entry.Providers {
			for kind, provider := range providers {
				if len(provider.Keys) == 0 {
					keys = append(keys, EncryptionKey{provider: kind, name: provider.Name})
				}
				for _, key := range provider.Keys {
					keys = append(keys, EncryptionKey{kind, key.Name, key.Secret})
				}
			}
		}
		for _, pattern := range entry.Resources {
			encryption[pattern] = append(encryption[pattern], keys...)
		}
	}
	return encryption
}

func (e Encryption) keys(resource string) []EncryptionKey {
	_, group, _ := strings.Cut(resource, ".")
	for _, pattern := range []string{resource, "*." + group, "*.*"} {
		if len(e[pattern]) > 0 {
			return e[pattern]
		}
	}
	return []EncryptionKey{plaintext}
}

// Unreadable names a resource, and its key, that e writes and reader cannot decrypt. It returns "" if there is none, or if
// either Encryption is nil and so unknown.
func (e Encryption) Unreadable(reader Encryption) string {
	if e == nil || reader == nil {
		return ""
	}
	patterns := slices.Concat(slices.Collect(maps.Keys(e)), slices.Collect(maps.Keys(reader)))
	slices.Sort(patterns)
	for _, pattern := range patterns {
		if writer := e.keys(pattern)[0]; !slices.ContainsFunc(reader.keys(pattern), writer.matches) {
			return fmt.Sprintf("%s with %s", pattern, writer)
		}
	}
	return ""
}
