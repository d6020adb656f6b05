package reconcile

// External is something outside the controller runtime that a controller reads or writes. `skegctl inspect` lists it
// among the types of resource. The runtime cannot enforce these declarations, so a test compares them with the code.
//
// A controller declares a read only if what it reads is an input. The reads that are part of a write, such as
// waiting for a lock or reading an object before updating it, count as the write.
type External string

// The externals that a controller can declare.
const (
	// EtcdKeys are skeg's keys in etcd, including its locks.
	EtcdKeys External = "EtcdKeys"
	// EtcdAdmin is etcd's cluster and maintenance APIs: members, leadership, alarms, defragmentation and snapshots.
	EtcdAdmin External = "EtcdAdmin"
	// Kubernetes is the Kubernetes API.
	Kubernetes External = "Kubernetes"
	// Disk is the node's state directory and its cache of binaries.
	Disk External = "Disk"
	// Components are the running components: their processes or containers, their logs and their health endpoints.
	Components External = "Components"
	// Machine is the node's kernel and container runtime.
	Machine External = "Machine"
	// Peers are the daemons of the other nodes.
	Peers External = "Peers"
	// Downloads are the servers that binaries and images come from.
	Downloads External = "Downloads"
	// Backups is the bucket or directory that snapshots are uploaded to.
	Backups External = "Backups"
	// MetricsPort is the port that Prometheus scrapes.
	MetricsPort External = "MetricsPort"
)
