// Functions that are not simulated, but whose absence makes PyTorch or cuda.core reject the whole
// driver. Each prints its name and fails.
#include "common/refusal.h"
#include "driver/call.h"

// The parameters go unread, so the definition has none, and a label gives it the exported name.
#define SIM_REFUSE(name, suffix, version, per_thread)                                       \
  CUresult refuse_##name##suffix() asm(#name #suffix);                                      \
  CUresult refuse_##name##suffix() { return sim::refuse(#name, CUDA_ERROR_NOT_SUPPORTED); } \
  static const sim::Export export_##name##suffix {                                          \
#name, version, per_thread, reinterpret_cast < void*>(&refuse_##name##suffix)           \
  }

SIM_REFUSE(cuGraphChildGraphNodeGetGraph, , 10000, false);
SIM_REFUSE(cuGreenCtxCreate, , 12040, false);
SIM_REFUSE(cuGreenCtxDestroy, , 12040, false);
SIM_REFUSE(cuGreenCtxStreamCreate, , 12050, false);
SIM_REFUSE(cuCtxFromGreenCtx, , 12040, false);
SIM_REFUSE(cuDevResourceGenerateDesc, , 12040, false);
SIM_REFUSE(cuLinkDestroy, , 5050, false);
SIM_REFUSE(cuGraphicsUnregisterResource, , 3000, false);
SIM_REFUSE(cuGraphicsUnmapResources, , 3000, false);
SIM_REFUSE(cuGraphicsUnmapResources, _ptsz, 7000, true);
SIM_REFUSE(cuLinkCreate, , 5050, false);
SIM_REFUSE(cuLinkCreate, _v2, 6050, false);
SIM_REFUSE(cuLinkAddData, , 5050, false);
SIM_REFUSE(cuLinkAddData, _v2, 6050, false);
SIM_REFUSE(cuLinkComplete, , 5050, false);
