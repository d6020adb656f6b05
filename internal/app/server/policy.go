package server

import (
	cosiv1 "github.com/cosi-project/runtime/api/v1alpha1"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	skegv1 "github.com/skeg-project/skeg/api/skeg/v1"
)

// role is what a caller's certificate makes it.
type role int

const (
	// roleStranger has no certificate that counts. The calls open to it check a token or a key themselves.
	roleStranger role = iota + 1
	roleWorker
	roleAdmin
	roleNode
)

// may reports whether a role includes another. A worker has its own calls, and no others.
func (r role) may(least role) bool {
	if least == roleStranger || least == roleWorker {
		return least == roleStranger || r == roleWorker
	}
	return least != 0 && r >= least
}

type rule struct {
	least role
	// onWorker marks a call that is about the answering node alone.
	onWorker bool
}

// policy has every method. What it lacks is refused.
var policy = map[string]rule{
	skegv1.ClusterService_GetConfig_FullMethodName:      {least: roleAdmin},
	skegv1.ClusterService_History_FullMethodName:        {least: roleAdmin},
	skegv1.ClusterService_UploadContents_FullMethodName: {least: roleAdmin},
	skegv1.ClusterService_Change_FullMethodName:         {least: roleAdmin},
	skegv1.ClusterService_Await_FullMethodName:          {least: roleAdmin},
	skegv1.ClusterService_Steer_FullMethodName:          {least: roleAdmin},
	skegv1.ClusterService_GetNodeConfig_FullMethodName:  {least: roleAdmin, onWorker: true},
	skegv1.ClusterService_ChangeNode_FullMethodName:     {least: roleAdmin, onWorker: true},
	skegv1.ClusterService_Health_FullMethodName:         {least: roleAdmin},
	skegv1.ClusterService_Kubeconfig_FullMethodName:     {least: roleAdmin},
	skegv1.ClusterService_Logs_FullMethodName:           {least: roleAdmin, onWorker: true},
	skegv1.ClusterService_Version_FullMethodName:        {least: roleAdmin, onWorker: true},
	skegv1.ClusterService_CreateToken_FullMethodName:    {least: roleAdmin},
	skegv1.ClusterService_RemoveNode_FullMethodName:     {least: roleAdmin},
	skegv1.ClusterService_Cordon_FullMethodName:         {least: roleAdmin},
	skegv1.ClusterService_Uncordon_FullMethodName:       {least: roleAdmin},
	skegv1.ClusterService_Drain_FullMethodName:          {least: roleAdmin},
	skegv1.ClusterService_AwaitNode_FullMethodName:      {least: roleAdmin},
	skegv1.ClusterService_Addresses_FullMethodName:      {least: roleAdmin},
	skegv1.ClusterService_EtcdMembers_FullMethodName:    {least: roleAdmin},
	skegv1.ClusterService_Snapshot_FullMethodName:       {least: roleAdmin},
	skegv1.ClusterService_Restore_FullMethodName:        {least: roleAdmin},

	skegv1.PeerService_Inquire_FullMethodName:      {least: roleStranger},
	skegv1.PeerService_Join_FullMethodName:         {least: roleStranger},
	skegv1.PeerService_Renew_FullMethodName:        {least: roleStranger},
	skegv1.PeerService_Follow_FullMethodName:       {least: roleWorker},
	skegv1.PeerService_KubeletToken_FullMethodName: {least: roleWorker},
	skegv1.PeerService_Standing_FullMethodName:     {least: roleNode},

	cosiv1.State_Get_FullMethodName:                                              {least: roleAdmin, onWorker: true},
	cosiv1.State_List_FullMethodName:                                             {least: roleAdmin, onWorker: true},
	cosiv1.State_Watch_FullMethodName:                                            {least: roleAdmin, onWorker: true},
	grpc_health_v1.Health_Check_FullMethodName:                                   {least: roleAdmin, onWorker: true},
	grpc_health_v1.Health_List_FullMethodName:                                    {least: roleAdmin, onWorker: true},
	grpc_health_v1.Health_Watch_FullMethodName:                                   {least: roleAdmin, onWorker: true},
	grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName:      {least: roleAdmin, onWorker: true},
	grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName: {least: roleAdmin, onWorker: true},
}
