// Streams, events and captures: the driver's own objects under the runtime's names.
#include <cuda_runtime_api.h>

#include "runtime/call.h"

using namespace cudart;
SIM_EXPORT(cudaStreamCreate, 1, [](auto stream) { in_context().cuStreamCreate(stream, 0); });
SIM_EXPORT(cudaStreamCreateWithFlags, 2, in_context().cuStreamCreate);
SIM_EXPORT(cudaStreamCreateWithPriority, 3, in_context().cuStreamCreateWithPriority);
SIM_EXPORT(cudaStreamDestroy, 1, in_context().cuStreamDestroy);
SIM_EXPORT(cudaDeviceGetStreamPriorityRange, 2, in_context().cuCtxGetStreamPriorityRange);
SIM_EXPORT_TWINS(cudaStreamQuery, _ptsz, 1, in_context().cuStreamQuery);
SIM_EXPORT_TWINS(cudaStreamSynchronize, _ptsz, 1, in_context().cuStreamSynchronize);
SIM_EXPORT_TWINS(cudaStreamWaitEvent, _ptsz, 3, in_context().cuStreamWaitEvent);
SIM_EXPORT_TWINS(cudaStreamGetFlags, _ptsz, 2, in_context().cuStreamGetFlags);
SIM_EXPORT_TWINS(cudaStreamGetPriority, _ptsz, 2, in_context().cuStreamGetPriority);
SIM_EXPORT_TWINS(cudaStreamGetId, _ptsz, 2, in_context().cuStreamGetId);
SIM_EXPORT_TWINS(cudaStreamGetDevice, _ptsz, 2, in_context().cuStreamGetDevice);
SIM_EXPORT_TWINS(cudaStreamAddCallback, _ptsz, 4, in_context().cuStreamAddCallback);
SIM_EXPORT_TWINS(cudaStreamAttachMemAsync, _ptsz, 4, in_context().cuStreamAttachMemAsync);
SIM_EXPORT_TWINS(cudaStreamGetAttribute, _ptsz, 3, in_context().cuStreamGetAttribute);
SIM_EXPORT_TWINS(cudaStreamSetAttribute, _ptsz, 3, in_context().cuStreamSetAttribute);
SIM_EXPORT_TWINS(cudaStreamCopyAttributes, _ptsz, 2, in_context().cuStreamCopyAttributes);
SIM_EXPORT_TWINS(cudaLaunchHostFunc, _ptsz, 3, in_context().cuLaunchHostFunc);

SIM_EXPORT(cudaEventCreate, 1, [](auto event) { in_context().cuEventCreate(event, 0); });
SIM_EXPORT(cudaEventCreateWithFlags, 2, in_context().cuEventCreate);
SIM_EXPORT(cudaEventDestroy, 1, in_context().cuEventDestroy);
SIM_EXPORT(cudaEventQuery, 1, in_context().cuEventQuery);
SIM_EXPORT(cudaEventSynchronize, 1, in_context().cuEventSynchronize);
SIM_EXPORT(cudaEventElapsedTime, 3, in_context().cuEventElapsedTime);
SIM_EXPORT_TWINS(cudaEventRecord, _ptsz, 2, in_context().cuEventRecord);
SIM_EXPORT_TWINS(cudaEventRecordWithFlags, _ptsz, 3, in_context().cuEventRecordWithFlags);
SIM_EXPORT(cudaIpcGetEventHandle, 2, in_context().cuIpcGetEventHandle);
SIM_EXPORT(cudaIpcOpenEventHandle, 2, in_context().cuIpcOpenEventHandle);

SIM_EXPORT_TWINS(cudaStreamBeginCapture, _ptsz, 2, in_context().cuStreamBeginCapture);
SIM_EXPORT_TWINS(cudaStreamBeginCaptureToGraph, _ptsz, 6, in_context().cuStreamBeginCaptureToGraph);
SIM_EXPORT_TWINS(cudaStreamEndCapture, _ptsz, 2, in_context().cuStreamEndCapture);
SIM_EXPORT_TWINS(cudaStreamIsCapturing, _ptsz, 2, in_context().cuStreamIsCapturing);
SIM_EXPORT(cudaThreadExchangeStreamCaptureMode, 1, driver().cuThreadExchangeStreamCaptureMode);
