package config

// Addon is a named set of Kubernetes objects that skeg keeps applied.
// Its source is one of Files, Inline and URL.
type Addon struct {
	Name string `json:"name"`
	// Enabled is true by default. When false, skeg hands the objects over: it neither applies nor deletes them.
	Enabled bool `json:"enabled"`
	// Files are files or directories, relative to the configuration file, read by the client.
	Files  []string `json:"files,omitempty"`
	Inline string   `json:"inline,omitempty"`
	// URL is fetched by the client and must match SHA256.
	URL    string `json:"url,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	// Digest names the stored contents. skeg fills it in; while it is set, Files and URL are not read.
	Digest  Digest  `json:"digest,omitempty"`
	Patches []Patch `json:"patches,omitempty"`
	// Adopt takes over objects that already exist and that skeg did not make.
	Adopt bool `json:"adopt,omitempty"`
	// Replace deletes an object and creates it again when an immutable field has changed.
	Replace bool `json:"replace,omitempty"`
	// PruneAll lets skeg delete namespaces, CRDs and volumes too, once they are no longer wanted.
	PruneAll bool `json:"pruneAll,omitempty"`
}

// Digest is "sha256:" and 64 hexadecimal digits.
type Digest string

// Builtin adjusts an add-on that ships with skeg.
type Builtin struct {
	// Enabled is true by default. When false, skeg hands the objects over: it neither applies nor deletes them.
	Enabled bool `json:"enabled"`
	// Image replaces the default image. The tag follows the version unless one is given.
	Image   string  `json:"image,omitempty"`
	Patches []Patch `json:"patches,omitempty"`
}

// Patch changes objects of an add-on before they are applied.
type Patch struct {
	// Target selects the objects. A strategic merge patch that names its kind and name needs none.
	Target Target `json:"target,omitzero"`
	// Patch is a mapping (strategic merge) or a list (RFC 6902). A document may also give it as YAML text.
	Patch JSON `json:"patch"`
}

// Target selects objects. An empty field matches all.
type Target struct {
	Group     string `json:"group,omitempty"`
	Version   string `json:"version,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
}
