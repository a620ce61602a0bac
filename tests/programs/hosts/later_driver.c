// A preload that makes the driver beneath it one of a later release. It takes locality domains and
// a type of location that no release has, keeps both kinds of memory on a device, and recaptures.
#include <cuda.h>
#include <dlfcn.h>

#define NEXT(name, ...) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__)

static void move_to_device(CUmemLocation* location) {
  if (location->type > CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT)
    *location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = location->id % 256};
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t size_bytes,
                     const CUmemAllocationProp* properties, unsigned long long flags) {
  CUmemAllocationProp known = *properties;
  move_to_device(&known.location);
  return NEXT(cuMemCreate, handle, size_bytes, &known, flags);
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  CUmemPoolProps known = *properties;
  move_to_device(&known.location);
  return NEXT(cuMemPoolCreate, pool, &known);
}

// The location has a default pool of its own, apart from its device's.
CUresult cuMemGetDefaultMemPool(CUmemoryPool* pool, CUmemLocation* location,
                                CUmemAllocationType type) {
  CUmemPoolProps known = {.allocType = type, .location = *location};
  move_to_device(&known.location);
  return NEXT(cuMemPoolCreate, pool, &known);
}

CUresult cuGraphAddMemAllocNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* earlier,
                                size_t count, CUDA_MEM_ALLOC_NODE_PARAMS* block) {
  CUDA_MEM_ALLOC_NODE_PARAMS known = *block;
  move_to_device(&known.poolProps.location);
  const CUresult status = NEXT(cuGraphAddMemAllocNode, node, graph, earlier, count, &known);
  block->dptr = known.dptr;
  return status;
}

static CUgraph recaptured;

// It is exported under another name here, since later headers declare it with types of their own.
CUresult begin_recapture(CUstream stream, CUstreamCaptureMode mode,
                         CUgraph graph) __asm__("cuStreamBeginRecaptureToGraph");
CUresult begin_recapture(CUstream stream, CUstreamCaptureMode mode, CUgraph graph) {
  recaptured = graph;
  return NEXT(cuStreamBeginCapture_v2, stream, mode);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  const CUresult status = NEXT(cuStreamEndCapture, stream, graph);
  if (recaptured != NULL) *graph = recaptured;
  recaptured = NULL;
  return status;
}
