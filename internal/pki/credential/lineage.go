package credential

import "slices"

// Records are the recorded credentials, by ID.
type Records map[string]Credential

// Lineage returns id, the ID of its issuer, and so on for as far as the records go. It is empty if id is.
func (r Records) Lineage(id string) (ids []string) {
	for ; id != "" && !slices.Contains(ids, id); id = r[id].Issuer {
		ids = append(ids, id)
	}
	return ids
}

// Cascaded reports whether a revocation takes all that the credential id issues.
func (r Records) Cascaded(id string) bool {
	return slices.ContainsFunc(r.Lineage(id), func(id string) bool { return r[id].Cascades })
}
