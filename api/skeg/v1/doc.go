// Package skegv1 is the generated code of skeg's gRPC API. Most programs want pkg/client, which wraps it.
package skegv1

const (
	// Port is where skegd listens.
	Port = 50000
	// NodeMetadata is the request metadata that names the node which is to answer.
	NodeMetadata = "node"
	// AnyNode as that metadata means whichever node gets the request. No node can have this name.
	AnyNode = "_any"
	// AuditLog asks Logs for the audit log, in place of a component's.
	AuditLog = "audit"
	// MaxChunk is the most data that one Chunk carries.
	MaxChunk = 1 << 20
	// MaxResponse is the size of the largest reply: the manifest of the largest add-on, in both its encodings.
	MaxResponse = 256 << 20
)
