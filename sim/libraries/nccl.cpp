// NCCL with no communication: a rank takes every other rank's data to be the same as its own, and
// sums nothing. That is enough for ranks to agree on the sizes that they exchange.
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtPayload.h>

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "libraries/stand_in.h"

using namespace sim;

namespace {

constexpr int kCudaError = 1;
constexpr int kInvalidArgument = 4;
constexpr int kInvalidUsage = 5;

// By ncclDataType_t.
constexpr std::array<size_t, 12> kElementBytes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

struct UniqueId {
  char bytes[128];
};

struct Communicator {
  int rank;
  int size;
};

// NCCL puts a range of its own domain around each call, named after the function.
nvtxDomainHandle_t push_range(const char* function) {
  static const nvtxDomainHandle_t domain = nvtxDomainCreateA("NCCL");
  nvtxEventAttributes_t attributes{.version = NVTX_VERSION, .size = sizeof attributes};
  attributes.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  attributes.message.registered = nvtxDomainRegisterStringA(domain, function);
  nvtxDomainRangePushEx(domain, &attributes);
  return domain;
}

struct CallRange {
  explicit CallRange(const char* function) : domain{push_range(function)} {}
  ~CallRange() { nvtxDomainRangePop(domain); }
  CallRange(const CallRange&) = delete;
  CallRange& operator=(const CallRange&) = delete;
  nvtxDomainHandle_t domain;
};

// From release 2.25, the range of a call that makes a communicator is popped through the payload
// extension, since the payload describes the communicator.
void pop_range_with(nvtxDomainHandle_t domain, const Communicator& ranks) {
  static const uint64_t schema_id = [&] {
    const nvtxPayloadSchemaEntry_t entries[]{{0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "rank"},
                                             {0, NVTX_PAYLOAD_ENTRY_TYPE_INT, "size"}};
    const nvtxPayloadSchemaAttr_t schema{.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                                                      NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                                                      NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES |
                                                      NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_SCHEMA_ID,
                                         .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
                                         .entries = entries,
                                         .numEntries = std::size(entries),
                                         .schemaId = NVTX_PAYLOAD_SCHEMA_ID_STATIC_START};
    return nvtxPayloadSchemaRegister(domain, &schema);
  }();
  const nvtxPayloadData_t payload{schema_id, sizeof ranks, &ranks};
  nvtxRangePopPayload(domain, &payload, 1);
}

int make_communicator(Communicator** result, int size, int rank) {
  if (result == nullptr || rank < 0 || rank >= size) return kInvalidArgument;
  if (cudaFree(nullptr) != cudaSuccess) return kCudaError;
  return answer(result, new Communicator{rank, size}, kInvalidArgument);
}

int join(const char* function, Communicator** result, int size, int rank) {
  nvtxDomainHandle_t domain = push_range(function);
  const int status = make_communicator(result, size, rank);
  if (status == kSuccess) {
    pop_range_with(domain, **result);
  } else {
    nvtxDomainRangePop(domain);
  }
  return status;
}

// A buffer is a row of parts, each of `count` elements.
struct Transfer {
  const char* from;
  char* to;
  size_t count;
  unsigned type;
  const Communicator* ranks;
  cudaStream_t stream;

  int copy(int from_part = 0, int to_part = 0) const {
    if (ranks == nullptr || type >= kElementBytes.size()) return kInvalidArgument;
    const size_t part_bytes = count * kElementBytes[type];
    if (part_bytes == 0 || from == nullptr || to == nullptr) return kSuccess;  // not the root
    const char* source = from + from_part * part_bytes;
    char* target = to + to_part * part_bytes;
    if (source == target) return kSuccess;
    const cudaError_t error =
        cudaMemcpyAsync(target, source, part_bytes, cudaMemcpyDefault, stream);
    return error == cudaSuccess ? kSuccess : kCudaError;
  }

  int copy_to_every_part(int from_part) const {
    int status = copy(from_part, 0);
    for (int part = 1; status == kSuccess && part < ranks->size; ++part)
      status = copy(from_part, part);
    return status;
  }
};

int rank_in(const Communicator* ranks) { return ranks == nullptr ? 0 : ranks->rank; }

// PyTorch gathers by a group of broadcasts, one from each rank. The others send what this one does.
struct Group {
  int depth = 0;
  std::optional<Transfer> own_broadcast;
  std::vector<Transfer> other_broadcasts;

  int deliver() {
    for (Transfer& other : other_broadcasts) {
      if (!own_broadcast || other.count != own_broadcast->count ||
          other.type != own_broadcast->type)
        continue;
      other.from = own_broadcast->from;
      if (const int status = other.copy()) return status;
    }
    return kSuccess;
  }
};
thread_local Group group;

}  // namespace

extern "C" {

int ncclGetUniqueId(UniqueId* id) { return answer(id, UniqueId{}, kInvalidArgument); }
int ncclCommInitRank(Communicator** result, int size, UniqueId, int rank) {
  return join(__func__, result, size, rank);
}
int ncclCommInitRankConfig(Communicator** result, int size, UniqueId, int rank) {
  return join(__func__, result, size, rank);
}
int ncclCommInitRankScalable(Communicator** result, int size, int rank) {
  return join(__func__, result, size, rank);
}
int ncclCommDestroy(Communicator* ranks) { return destroy(ranks); }
int ncclCommAbort(Communicator* ranks) { return destroy(ranks); }

int ncclCommCount(const Communicator* ranks, int* size) {
  return ranks == nullptr ? kInvalidArgument : answer(size, ranks->size, kInvalidArgument);
}

int ncclCommUserRank(const Communicator* ranks, int* rank) {
  return ranks == nullptr ? kInvalidArgument : answer(rank, ranks->rank, kInvalidArgument);
}

// Every call is over when it returns, so there is no error in store.
int ncclCommGetAsyncError(const Communicator*, int* status) {
  return answer(status, kSuccess, kInvalidArgument);
}

int ncclGroupStart() {
  ++group.depth;
  return kSuccess;
}

int ncclGroupEnd() {
  if (group.depth == 0) return kInvalidUsage;
  return --group.depth == 0 ? std::exchange(group, {}).deliver() : kSuccess;
}

int ncclAllReduce(const char* from, char* to, size_t count, unsigned type, int /*operation*/,
                  const Communicator* ranks, cudaStream_t stream) {
  const CallRange range{__func__};
  return Transfer{from, to, count, type, ranks, stream}.copy();
}

int ncclReduce(const char* from, char* to, size_t count, unsigned type, int /*operation*/, int root,
               const Communicator* ranks, cudaStream_t stream) {
  const CallRange range{__func__};
  return Transfer{from, root == rank_in(ranks) ? to : nullptr, count, type, ranks, stream}.copy();
}

int ncclBroadcast(const char* from, char* to, size_t count, unsigned type, int root,
                  const Communicator* ranks, cudaStream_t stream) {
  const CallRange range{__func__};
  const Transfer transfer{from, to, count, type, ranks, stream};
  if (group.depth > 0 && root == rank_in(ranks)) group.own_broadcast = transfer;
  if (group.depth > 0 && root != rank_in(ranks)) group.other_broadcasts.push_back(transfer);
  return transfer.copy();
}

int ncclBcast(char* buffer, size_t count, unsigned type, int root, const Communicator* ranks,
              cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, ranks, stream);
}

int ncclReduceScatter(const char* from, char* to, size_t count, unsigned type, int /*operation*/,
                      const Communicator* ranks, cudaStream_t stream) {
  const CallRange range{__func__};
  return Transfer{from, to, count, type, ranks, stream}.copy(rank_in(ranks));
}

int ncclAllGather(const char* from, char* to, size_t count, unsigned type,
                  const Communicator* ranks, cudaStream_t stream) {
  const CallRange range{__func__};
  return Transfer{from, to, count, type, ranks, stream}.copy_to_every_part(0);
}

int ncclAlltoAll(const char* from, char* to, size_t count, unsigned type, const Communicator* ranks,
                 cudaStream_t stream) {
  const CallRange range{__func__};
  return Transfer{from, to, count, type, ranks, stream}.copy_to_every_part(rank_in(ranks));
}

// Nothing arrives: the receiver's buffer stays as it was.
int ncclSend(const char*, size_t count, unsigned type, int /*peer*/, const Communicator* ranks,
             cudaStream_t stream) {
  return Transfer{nullptr, nullptr, count, type, ranks, stream}.copy();
}

int ncclRecv(char* to, size_t count, unsigned type, int peer, const Communicator* ranks,
             cudaStream_t stream) {
  return ncclSend(to, count, type, peer, ranks, stream);
}

}  // extern "C"

SIM_ACCEPT(ncclCommFinalize, kInvalidArgument);
