package skegv1

import (
	"slices"
	"strings"
)

// NeedsControlPlane reports whether a method is one of ClusterService's that no worker serves.
func NeedsControlPlane(fullMethod string) bool {
	return strings.HasPrefix(fullMethod, "/"+ClusterService_ServiceDesc.ServiceName+"/") && !slices.Contains([]string{
		ClusterService_GetNodeConfig_FullMethodName, ClusterService_ChangeNode_FullMethodName, ClusterService_Version_FullMethodName,
		ClusterService_Inspect_FullMethodName, ClusterService_Logs_FullMethodName, ClusterService_Support_FullMethodName,
	}, fullMethod)
}
