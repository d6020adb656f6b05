package config

// ComponentName names a program that skeg runs on a node.
type ComponentName string

// The components.
const (
	ComponentEtcd              ComponentName = "etcd"
	ComponentAPIServer         ComponentName = "kube-apiserver"
	ComponentControllerManager ComponentName = "kube-controller-manager"
	ComponentScheduler         ComponentName = "kube-scheduler"
	ComponentKubelet           ComponentName = "kubelet"
	ComponentBalancer          ComponentName = "balancer"
)

// Component returns the cluster-wide settings of a component.
func (c *Cluster) Component(name ComponentName) Component {
	return Overrides{
		APIServer: c.APIServer.Component, ControllerManager: c.ControllerManager, Scheduler: c.Scheduler, Etcd: c.Etcd.Component,
		Kubelet: Component{ExtraArgs: c.Kubelet.ExtraArgs, ExtraFiles: c.Kubelet.ExtraFiles, Env: c.Kubelet.Env},
	}.Component(name)
}

// Component returns the overrides of a component.
func (o Overrides) Component(name ComponentName) Component {
	switch name {
	case ComponentEtcd:
		return o.Etcd
	case ComponentAPIServer:
		return o.APIServer
	case ComponentControllerManager:
		return o.ControllerManager
	case ComponentScheduler:
		return o.Scheduler
	case ComponentKubelet:
		return o.Kubelet
	default:
		return Component{}
	}
}
