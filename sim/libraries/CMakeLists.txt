# Stand-ins for cuBLAS, cuDNN and NCCL. They have names of their own and act only when preloaded, in
# front of NVIDIA's libraries. Those still answer for their versions and error messages.

set(left_to_nvidia "Version|ErrorString|LastError$|GetStatus|GetProperty")

# Like NVIDIA's, each has a runtime of its own.
function(add_stand_in name exports)
  add_sim_library(sim_${name} ${name}_stand_in 1 "" "${exports}" ${name}.cpp)
  target_link_libraries(sim_${name} PRIVATE sim_runtime_static)
endfunction()

# NAMES has what PyTorch imports, for a toolkit without these headers.
add_stand_in(cublas "cublas*;cufft*;curand*;cusolver*;cusparse*")
add_refusals(sim_cublas STATUS 15 EXCEPT ${left_to_nvidia}
  HEADERS cublas_api.h cublasLt.h cublasXt.h MATCHING "CUBLASWINAPI[ \n]+cublas"
  NAMES cublas{S,D,C,Z}{gels,geqrf,getrf,getrs}Batched
        cublasLtMatmulAlgo{Check,Init,ConfigGetAttribute,ConfigSetAttribute})
# The other maths libraries can do nothing without a handle or a plan.
add_refusals(sim_cublas STATUS 16 NAMES cufft{Create,Plan1d,Plan2d,Plan3d,PlanMany})
add_refusals(sim_cublas STATUS 203 NAMES curandCreateGenerator)
add_refusals(sim_cublas STATUS 9 NAMES cusolver{Dn,Sp}Create)
add_refusals(sim_cublas STATUS 10 NAMES cusparse{Create,LtInit})

add_stand_in(cudnn "cudnn*")
add_refusals(sim_cudnn STATUS 3000 EXCEPT ${left_to_nvidia}
  HEADERS cudnn_adv.h cudnn_cnn.h cudnn_graph.h cudnn_ops.h MATCHING "CUDNNWINAPI[ \n]+cudnn"
  NAMES cudnn{Create,Destroy}{Activation,CTCLoss,Convolution,Dropout,Filter,Pooling}Descriptor
        cudnn{Create,Destroy}{RNN,RNNData,SpatialTransformer}Descriptor
        cudnnSet{Activation,ConvolutionNd,Dropout,FilterNd,Pooling2d,RNNData}Descriptor
        cudnnSet{CTCLossDescriptorEx,CTCLossDescriptor_v9,RNNDescriptor_v8}
        cudnnSet{ConvolutionGroupCount,ConvolutionMathType,SpatialTransformerNdDescriptor}
        cudnnGet{Filter,Tensor}NdDescriptor cudnn{CTCLoss,GetCTCLossWorkspaceSize}{,_v8}
        cudnnConvolution{BackwardData,BackwardFilter,BiasActivationForward,Forward}
        cudnnFindConvolution{BackwardData,BackwardFilter,Forward}AlgorithmEx
        cudnnGetConvolution{BackwardData,BackwardFilter,Forward}{Algorithm_v7,WorkspaceSize}
        cudnnGetRNN{TempSpaceSizes,WeightParams,WeightSpaceSize}
        cudnnRNN{BackwardData_v8,BackwardWeights_v8,Forward}
        cudnnSpatialTf{GridGenerator,Sampler}{Backward,Forward}
        cudnn{DropoutGetStatesSize,PoolingForward,RestoreDropoutDescriptor})

add_stand_in(nccl "nccl*")
add_refusals(sim_nccl STATUS 5 EXCEPT ${left_to_nvidia}
  HEADERS nccl.h MATCHING "\nncclResult_t +nccl"
  NAMES ncclComm{GetUniqueId,Grow,InitAll,MemStats,Resume,Revoke,Shrink,Split,Suspend}
        ncclComm{Register,Deregister,WindowRegister,WindowDeregister} ncclDevComm{Create,Destroy}
        ncclGet{LsaMultimemDevicePointer,MultimemDeviceLeInfo,PeerDeviceLeInfo,PeerDevicePointer}
        nccl{AllGather,AllReduce,AlltoAll,Broadcast,Gather,Reduce,ReduceScatter}Config
        nccl{Gather,GroupSimulateEnd,MemAlloc,MemFree,PutSignal,Signal,WaitSignal}
        nccl{RedOpCreatePreMulSum,RedOpDestroy,SetEncryption,WinGetUserPtr})

# The simulated CUPTI once more, for programs that load NVIDIA's by path, which crashes on this
# driver. Under its own name, the profiler would take it for one that the program has loaded.
add_sim_library(sim_tracing tracing_stand_in 1 "" "cupti*" ../cupti/abi_13.cpp)
target_link_libraries(sim_tracing PRIVATE sim_cupti_core)
add_refusals(sim_tracing STATUS 27 HEADERS cupti_activity.h cupti_callbacks.h
  MATCHING "CUPTIAPI[ \n]+cupti" NAMES cuptiActivityEnableCudaEventDeviceTimestamps)
