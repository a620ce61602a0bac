// The driver functions that the runtime uses, at the versions that NVIDIA's runtime asks for.
#pragma once

#include <driver_types.h>

#include <bit>
#include <type_traits>

#include "common/cuda_abi.h"

// PLAIN(name, version), or TWINS(name, version) where there is a per-thread-stream form too.
// clang-format off
#define SIM_DRIVER_FUNCTIONS(PLAIN, TWINS) \
  PLAIN(cuInit, 2000) PLAIN(cuDriverGetVersion, 2020) PLAIN(cuGetProcAddress, 12000) \
  PLAIN(cuDeviceGet, 2000) PLAIN(cuDeviceGetCount, 2000) PLAIN(cuDeviceGetName, 2000) \
  PLAIN(cuDeviceGetUuid, 11040) PLAIN(cuDeviceTotalMem, 3020) PLAIN(cuDeviceGetAttribute, 2000) \
  PLAIN(cuDeviceGetPCIBusId, 4010) PLAIN(cuDeviceCanAccessPeer, 4000) \
  PLAIN(cuDevicePrimaryCtxRetain, 7000) PLAIN(cuDevicePrimaryCtxRelease, 7000) \
  PLAIN(cuDevicePrimaryCtxReset, 7000) PLAIN(cuDevicePrimaryCtxGetState, 7000) \
  PLAIN(cuDevicePrimaryCtxSetFlags, 11000) PLAIN(cuCtxGetCurrent, 4000) \
  PLAIN(cuCtxSetCurrent, 4000) PLAIN(cuCtxGetDevice, 2000) PLAIN(cuCtxGetApiVersion, 3020) \
  PLAIN(cuCtxSynchronize, 2000) PLAIN(cuCtxGetStreamPriorityRange, 5050) \
  PLAIN(cuCtxEnablePeerAccess, 4000) PLAIN(cuCtxDisablePeerAccess, 4000) \
  PLAIN(cuMemAlloc, 3020) PLAIN(cuMemAllocPitch, 3020) PLAIN(cuMemAllocManaged, 6000) \
  PLAIN(cuMemFree, 3020) PLAIN(cuMemHostAlloc, 2020) PLAIN(cuMemFreeHost, 2000) \
  PLAIN(cuMemHostRegister, 6050) PLAIN(cuMemHostUnregister, 4000) PLAIN(cuMemGetInfo, 3020) \
  PLAIN(cuMemHostGetDevicePointer, 3020) PLAIN(cuMemHostGetFlags, 2030) \
  PLAIN(cuPointerGetAttributes, 7000) PLAIN(cuMemAdvise, 12020) TWINS(cuMemPrefetchAsync, 12020) \
  PLAIN(cuArray3DCreate, 3020) PLAIN(cuArrayDestroy, 2000) PLAIN(cuMipmappedArrayCreate, 5000) \
  PLAIN(cuMipmappedArrayGetLevel, 5000) PLAIN(cuMipmappedArrayDestroy, 5000) \
  PLAIN(cuArrayGetMemoryRequirements, 11060) PLAIN(cuMipmappedArrayGetMemoryRequirements, 11060) \
  TWINS(cuMemcpy, 4000) TWINS(cuMemcpyAsync, 4000) TWINS(cuMemcpy2DUnaligned, 3020) \
  TWINS(cuMemcpy2DAsync, 3020) TWINS(cuMemsetD8, 3020) TWINS(cuMemsetD8Async, 3020) \
  TWINS(cuMemsetD2D8, 3020) TWINS(cuMemsetD2D8Async, 3020) \
  TWINS(cuMemAllocAsync, 11020) TWINS(cuMemAllocFromPoolAsync, 11020) TWINS(cuMemFreeAsync, 11020) \
  PLAIN(cuMemPoolCreate, 11020) PLAIN(cuMemPoolDestroy, 11020) PLAIN(cuMemPoolTrimTo, 11020) \
  PLAIN(cuMemPoolGetAttribute, 11020) PLAIN(cuMemPoolSetAttribute, 11020) \
  PLAIN(cuMemPoolSetAccess, 11020) PLAIN(cuDeviceGetDefaultMemPool, 11020) \
  PLAIN(cuDeviceGetMemPool, 11020) PLAIN(cuDeviceSetMemPool, 11020) \
  PLAIN(cuMemGetDefaultMemPool, 13000) PLAIN(cuMemGetMemPool, 13000) PLAIN(cuMemSetMemPool, 13000) \
  PLAIN(cuMemPoolExportToShareableHandle, 11020) PLAIN(cuMemPoolImportFromShareableHandle, 11020) \
  PLAIN(cuMemPoolExportPointer, 11020) PLAIN(cuMemPoolImportPointer, 11020) \
  PLAIN(cuIpcGetMemHandle, 4010) PLAIN(cuIpcOpenMemHandle, 11000) PLAIN(cuIpcCloseMemHandle, 4010) \
  PLAIN(cuIpcGetEventHandle, 4010) PLAIN(cuIpcOpenEventHandle, 4010) \
  PLAIN(cuStreamCreate, 2000) PLAIN(cuStreamCreateWithPriority, 5050) PLAIN(cuStreamDestroy, 4000) \
  TWINS(cuStreamQuery, 2000) TWINS(cuStreamSynchronize, 2000) TWINS(cuStreamWaitEvent, 3020) \
  TWINS(cuStreamGetFlags, 5050) TWINS(cuStreamGetPriority, 5050) TWINS(cuStreamGetId, 12000) \
  TWINS(cuStreamGetDevice, 12080) TWINS(cuStreamAddCallback, 5000) TWINS(cuLaunchHostFunc, 10000) \
  PLAIN(cuEventCreate, 2000) PLAIN(cuEventDestroy, 4000) TWINS(cuEventRecord, 2000) \
  TWINS(cuEventRecordWithFlags, 11010) PLAIN(cuEventQuery, 2000) PLAIN(cuEventSynchronize, 2000) \
  PLAIN(cuEventElapsedTime, 12080) TWINS(cuStreamBeginCapture, 10010) \
  TWINS(cuStreamEndCapture, 10000) TWINS(cuStreamIsCapturing, 10000) \
  TWINS(cuStreamGetCaptureInfo, 12030) PLAIN(cuThreadExchangeStreamCaptureMode, 10010) \
  PLAIN(cuGraphCreate, 10000) PLAIN(cuGraphClone, 10000) PLAIN(cuGraphDestroy, 10000) \
  PLAIN(cuGraphAddEmptyNode, 10000) PLAIN(cuGraphAddKernelNode, 12000) \
  PLAIN(cuGraphAddHostNode, 10000) PLAIN(cuGraphAddChildGraphNode, 10000) \
  PLAIN(cuGraphAddMemAllocNode, 11040) PLAIN(cuGraphAddMemFreeNode, 11040) \
  PLAIN(cuGraphAddNode, 12030) PLAIN(cuGraphAddDependencies, 12030) PLAIN(cuGraphGetNodes, 10000) \
  PLAIN(cuGraphNodeGetType, 10000) PLAIN(cuGraphMemAllocNodeGetParams, 11040) \
  PLAIN(cuGraphMemFreeNodeGetParams, 11040) PLAIN(cuGraphInstantiateWithFlags, 11040) \
  TWINS(cuGraphInstantiateWithParams, 12000) TWINS(cuGraphLaunch, 10000) \
  TWINS(cuGraphUpload, 11010) PLAIN(cuGraphExecDestroy, 10000) PLAIN(cuGraphExecGetFlags, 12000) \
  PLAIN(cuDeviceGetGraphMemAttribute, 11040) PLAIN(cuDeviceSetGraphMemAttribute, 11040) \
  PLAIN(cuDeviceGraphMemTrim, 11040) PLAIN(cuLibraryLoadData, 12000) \
  PLAIN(cuLibraryLoadFromFile, 12000) PLAIN(cuLibraryUnload, 12000) \
  PLAIN(cuLibraryGetKernel, 12000) PLAIN(cuLibraryGetGlobal, 12000) \
  PLAIN(cuLibraryGetManaged, 12000) PLAIN(cuKernelGetFunction, 12000) TWINS(cuLaunchKernel, 4000) \
  PLAIN(cuFuncGetAttribute, 2020) PLAIN(cuFuncSetAttribute, 9000) \
  PLAIN(cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050) \
  TWINS(cuMemcpy3D, 3020) TWINS(cuMemcpy3DAsync, 3020) TWINS(cuMemcpyBatchAsync, 13000) \
  PLAIN(cuArray3DGetDescriptor, 3020) PLAIN(cuMemPoolGetAccess, 11020) \
  PLAIN(cuImportExternalMemory, 10000) PLAIN(cuExternalMemoryGetMappedBuffer, 10000) \
  PLAIN(cuDestroyExternalMemory, 10000) PLAIN(cuTexObjectCreate, 5000) \
  PLAIN(cuTexObjectDestroy, 5000) PLAIN(cuTexObjectGetResourceDesc, 5000) \
  PLAIN(cuTexObjectGetTextureDesc, 5000) PLAIN(cuTexObjectGetResourceViewDesc, 5000) \
  PLAIN(cuSurfObjectCreate, 5000) PLAIN(cuSurfObjectDestroy, 5000) \
  PLAIN(cuSurfObjectGetResourceDesc, 5000) PLAIN(cuCtxGetLimit, 3010) PLAIN(cuCtxSetLimit, 3010) \
  PLAIN(cuCtxGetCacheConfig, 3020) PLAIN(cuCtxSetCacheConfig, 3020) \
  PLAIN(cuCtxGetSharedMemConfig, 4020) PLAIN(cuCtxSetSharedMemConfig, 4020) \
  PLAIN(cuCtxResetPersistingL2Cache, 11000) PLAIN(cuDeviceGetByPCIBusId, 4010) \
  PLAIN(cuDeviceGetP2PAttribute, 8000) TWINS(cuStreamAttachMemAsync, 6000) \
  TWINS(cuStreamGetAttribute, 11000) TWINS(cuStreamSetAttribute, 11000) \
  TWINS(cuStreamCopyAttributes, 11000) TWINS(cuStreamUpdateCaptureDependencies, 12030) \
  PLAIN(cuFuncGetName, 12030) PLAIN(cuOccupancyAvailableDynamicSMemPerBlock, 10020) \
  PLAIN(cuOccupancyMaxActiveClusters, 11070) PLAIN(cuOccupancyMaxPotentialClusterSize, 11070) \
  PLAIN(cuGraphAddMemcpyNode, 10000) PLAIN(cuGraphAddMemsetNode, 10000) \
  PLAIN(cuGraphAddEventRecordNode, 11010) PLAIN(cuGraphAddEventWaitNode, 11010) \
  PLAIN(cuGraphDestroyNode, 10000) PLAIN(cuGraphNodeFindInClone, 10000) \
  PLAIN(cuGraphGetRootNodes, 10000) PLAIN(cuGraphGetEdges, 12030) \
  PLAIN(cuGraphNodeGetDependencies, 12030) PLAIN(cuGraphNodeGetDependentNodes, 12030) \
  PLAIN(cuGraphRemoveDependencies, 12030) PLAIN(cuGraphNodeSetParams, 12020) \
  PLAIN(cuGraphKernelNodeSetParams, 12000) PLAIN(cuGraphMemcpyNodeSetParams, 10000) \
  PLAIN(cuGraphMemsetNodeSetParams, 10000) PLAIN(cuGraphHostNodeSetParams, 10000) \
  PLAIN(cuGraphMemcpyNodeGetParams, 10000) PLAIN(cuGraphMemsetNodeGetParams, 10000) \
  PLAIN(cuGraphHostNodeGetParams, 10000) PLAIN(cuGraphKernelNodeGetAttribute, 11000) \
  PLAIN(cuGraphKernelNodeSetAttribute, 11000) PLAIN(cuGraphKernelNodeCopyAttributes, 11000) \
  PLAIN(cuGraphExecUpdate, 12000) PLAIN(cuGraphExecNodeSetParams, 12020) \
  PLAIN(cuGraphExecKernelNodeSetParams, 12000) PLAIN(cuGraphExecMemcpyNodeSetParams, 10020) \
  PLAIN(cuGraphExecMemsetNodeSetParams, 10020) PLAIN(cuGraphExecHostNodeSetParams, 10020) \
  PLAIN(cuGraphExecChildGraphNodeSetParams, 11010) PLAIN(cuGraphNodeSetEnabled, 11060) \
  PLAIN(cuGraphNodeGetEnabled, 11060) PLAIN(cuUserObjectCreate, 11030) \
  PLAIN(cuUserObjectRetain, 11030) PLAIN(cuUserObjectRelease, 11030) \
  PLAIN(cuGraphRetainUserObject, 11030) PLAIN(cuGraphReleaseUserObject, 11030) \
  PLAIN(cuCtxGetFlags, 7000) PLAIN(cuGraphDebugDotPrint, 11030) \
  TWINS(cuStreamBeginCaptureToGraph, 12030) TWINS(cuMemPrefetchBatchAsync, 13000) \
  TWINS(cuMemDiscardBatchAsync, 13000) TWINS(cuMemDiscardAndPrefetchBatchAsync, 13000) \
  PLAIN(cuGraphEventRecordNodeGetEvent, 11010) PLAIN(cuGraphEventRecordNodeSetEvent, 11010) \
  PLAIN(cuGraphExecEventRecordNodeSetEvent, 11010) PLAIN(cuGraphEventWaitNodeGetEvent, 11010) \
  PLAIN(cuGraphEventWaitNodeSetEvent, 11010) PLAIN(cuGraphExecEventWaitNodeSetEvent, 11010)
// clang-format on

namespace cudart {

/// Thrown to make the current call return `error`.
struct Failure {
  cudaError_t error;
};

inline void require(bool condition, cudaError_t error = cudaErrorInvalidValue) {
  if (!condition) throw Failure{error};
}

/// The two APIs number their errors alike.
inline void check(CUresult status) {
  require(status == CUDA_SUCCESS, static_cast<cudaError_t>(status));
}

/// Turns a runtime type into the driver's type of the same meaning and layout.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_convertible_v<From, To> || std::is_enum_v<From>) {
    return static_cast<To>(value);
  } else {
    return std::bit_cast<To>(value);
  }
}

/// Whether the call in progress came through a _ptsz or _ptds export.
bool uses_per_thread_stream();

template <class Pointer>
struct DriverFunction;

template <class... Parameters>
struct DriverFunction<CUresult (*)(Parameters...)> {
  void* usual = nullptr;
  void* twin = nullptr;

  template <class... Arguments>
  CUresult attempt(Arguments... arguments) const {
    void* address = twin != nullptr && uses_per_thread_stream() ? twin : usual;
    require(address != nullptr, cudaErrorCallRequiresNewerDriver);
    return reinterpret_cast<CUresult (*)(Parameters...)>(address)(
        convert<Parameters>(arguments)...);
  }

  /// Fails the runtime's call if the driver's fails.
  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    check(attempt(arguments...));
  }
};

struct Driver {
#define SIM_MEMBER(name, version) DriverFunction<PFN_##name##_v##version> name;
  SIM_DRIVER_FUNCTIONS(SIM_MEMBER, SIM_MEMBER)
#undef SIM_MEMBER
};

/// Loads the driver and looks its functions up, once. Null if there is no driver.
const Driver* loaded_driver();

}  // namespace cudart
