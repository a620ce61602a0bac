// NCCL's collectives, sends and receives. Small ones really travel between the ranks, because
// programs branch on them. A large one moves only the part that a rank sends to itself.
#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "libraries/nccl.h"
#include "libraries/nccl_ranges.h"
#include "libraries/nccl_reduce.h"

using namespace sim;
using namespace sim::nccl;

namespace {

constexpr size_t kLargestPartBytes = size_t{1} << 20;
constexpr size_t kLargestRowBytes = size_t{16} << 20;
constexpr int kEveryRank = INT32_MIN;

// Indexed by ncclDataType_t.
constexpr std::array<size_t, 12> kElementBytes{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

// A part has `count` elements, and a row has one part for each rank.
struct Buffers {
  const char* from;
  char* to;
  size_t count;
  unsigned type;

  size_t part_bytes() const { return count * kElementBytes[type]; }
};

// Each sender gives one part to each receiver.
struct Route {
  int sender = kEveryRank;
  int receiver = kEveryRank;
  bool scatters = false;         // The source is a row, and not one part for all the receivers.
  std::optional<int> operation;  // With none, a receiver keeps the parts side by side.
  Channel channel = Channel::collective;
};

bool includes(int ranks, int rank) { return ranks == kEveryRank || ranks == rank; }

std::pair<int, int> bounds_of(int ranks, int size) {
  return ranks == kEveryRank ? std::pair{0, size} : std::pair{ranks, ranks + 1};
}

bool travels(const Buffers& buffers, const Route& route, int size, cudaStream_t stream) {
  const bool has_row = route.sender == kEveryRank || route.scatters;
  if (buffers.part_bytes() > kLargestPartBytes ||
      (has_row && buffers.part_bytes() * size > kLargestRowBytes))
    return false;
  if (route.operation && reducer_for(buffers.type, *route.operation) == nullptr) return false;
  auto capture = cudaStreamCaptureStatusNone;
  return cudaStreamIsCapturing(stream, &capture) == cudaSuccess &&
         capture == cudaStreamCaptureStatusNone;
}

// On a GPU these bytes never reach the host, so the driver must not take this for a read by the
// program. The thread counts as watched for the length of the copy.
bool copy_unseen(void* to, const void* from, size_t size_bytes) {
  static auto* const watch = find_in_driver<Watch*()>("gpumemtrace_sim_watch");
  static auto* const copy = find_in_driver<int(void*, const void*, size_t)>("gpumemtrace_sim_copy");
  if (watch == nullptr || copy == nullptr) return false;
  const Watch before = std::exchange(*watch(), {.depth = 1, .answer = -1});
  const int status = copy(to, from, size_bytes);
  *watch() = before;
  return status == 0;
}

int copy_own_part(const Buffers& buffers, const Route& route, int rank, cudaStream_t stream) {
  const size_t offset = rank * buffers.part_bytes();
  const char* from = buffers.from + (route.scatters ? offset : 0);
  char* to = buffers.to + (route.sender == kEveryRank && !route.operation ? offset : 0);
  if (from == to) return kSuccess;
  const cudaError_t error =
      cudaMemcpyAsync(to, from, buffers.part_bytes(), cudaMemcpyDefault, stream);
  return error == cudaSuccess ? kSuccess : kCudaError;
}

// Gives the part that is for this rank itself, or nothing if the source cannot be read.
std::optional<std::string> send_parts(const Buffers& buffers, const Route& route,
                                      const Communicator& ranks) {
  const size_t part_bytes = buffers.part_bytes();
  std::string source(part_bytes * (route.scatters ? ranks.size : 1), '\0');
  if (!copy_unseen(source.data(), buffers.from, source.size())) return {};
  const auto part_for = [&](int peer) {
    return std::string_view(source).substr(route.scatters ? peer * part_bytes : 0, part_bytes);
  };
  if (ranks.mail) {
    const auto [first, end] = bounds_of(route.receiver, ranks.size);
    for (int peer = first; peer < end; ++peer)
      ranks.mail->send(peer, route.channel, part_for(peer));
  } else {
    sent_to_nobody().emplace_back(part_for(ranks.rank));
  }
  return std::string(part_for(ranks.rank));
}

// A peer that does not exist sends what this rank sent, in this call or in another of its group.
// PyTorch gathers tensors of several sizes by a group of broadcasts, one from each rank.
const std::string* echo(const std::optional<std::string>& own_part, size_t part_bytes) {
  if (own_part) return &*own_part;
  const auto found = std::ranges::find(sent_to_nobody(), part_bytes, &std::string::size);
  return found == sent_to_nobody().end() ? nullptr : &*found;
}

int receive_parts(const Buffers& buffers, const Route& route, int size, Mail* mail,
                  const std::optional<std::string>& own_part) {
  std::string row;
  const auto [first, end] = bounds_of(route.sender, size);
  for (int peer = first; peer < end; ++peer) {
    if (mail != nullptr) {
      const std::string part = mail->receive(peer, route.channel);
      if (part.size() != buffers.part_bytes()) {
        throw MailError("rank " + std::to_string(peer) + " sent " + std::to_string(part.size()) +
                        " bytes where " + std::to_string(buffers.part_bytes()) + " were expected");
      }
      row += part;
    } else if (const std::string* part = echo(own_part, buffers.part_bytes())) {
      row += *part;
    } else {
      return skip_kernels();
    }
  }
  if (route.operation)
    row = reducer_for(buffers.type, *route.operation)(*route.operation, row, size);
  if (!copy_unseen(buffers.to, row.data(), row.size())) return kCudaError;
  // The ranks' parts may be results of kernels that did not run.
  return route.operation ? skip_kernels() : kSuccess;
}

int start_exchange(const Buffers& buffers, const Route& route, const Communicator& ranks,
                   cudaStream_t stream) {
  // A send to oneself has no target, and the receive that goes with it has no source.
  const bool sends = includes(route.sender, ranks.rank) && buffers.from != nullptr;
  const bool receives = includes(route.receiver, ranks.rank) && buffers.to != nullptr;
  if (!travels(buffers, route, ranks.size, stream)) {
    const int status =
        sends && receives ? copy_own_part(buffers, route, ranks.rank, stream) : kSuccess;
    skip_kernels();
    return status;
  }
  const auto own_part = sends ? send_parts(buffers, route, ranks) : std::nullopt;
  if (sends && !own_part) return kCudaError;
  if (!receives) return kSuccess;
  return complete([=, size = ranks.size, mail = ranks.mail] {
    return receive_parts(buffers, route, size, mail.get(), own_part);
  });
}

int exchange(const char* function, const Buffers& buffers, const Route& route,
             const Communicator* ranks, cudaStream_t stream) {
  const CallRange range{function};
  if (ranks == nullptr || buffers.type >= kElementBytes.size()) return kInvalidArgument;
  for (const int rank : {route.sender, route.receiver}) {
    if (rank != kEveryRank && (rank < 0 || rank >= ranks->size)) return kInvalidArgument;
  }
  if (buffers.count == 0) return kSuccess;
  start_group();
  const int started = attempt([&] { return start_exchange(buffers, route, *ranks, stream); });
  const int ended = end_group();
  return started != kSuccess ? started : ended;
}

}  // namespace

// The twin takes one more argument, which tunes the call and is not read.
#define SIM_COLLECTIVE(name, route, ...)                                                   \
  int name(const char* from, char* to, size_t count, unsigned type, __VA_ARGS__) {         \
    return exchange(#name, {from, to, count, type}, route, ranks, stream);                 \
  }                                                                                        \
  int name##Config(const char* from, char* to, size_t count, unsigned type, __VA_ARGS__) { \
    return exchange(#name, {from, to, count, type}, route, ranks, stream);                 \
  }                                                                                        \
  static_assert(true)

extern "C" {

SIM_COLLECTIVE(ncclAllGather, Route{}, const Communicator* ranks, cudaStream_t stream);
SIM_COLLECTIVE(ncclAlltoAll, Route{.scatters = true}, const Communicator* ranks,
               cudaStream_t stream);
SIM_COLLECTIVE(ncclBroadcast, Route{.sender = root}, int root, const Communicator* ranks,
               cudaStream_t stream);
SIM_COLLECTIVE(ncclGather, Route{.receiver = root}, int root, const Communicator* ranks,
               cudaStream_t stream);
SIM_COLLECTIVE(ncclScatter, (Route{.sender = root, .scatters = true}), int root,
               const Communicator* ranks, cudaStream_t stream);
SIM_COLLECTIVE(ncclAllReduce, Route{.operation = operation}, int operation,
               const Communicator* ranks, cudaStream_t stream);
SIM_COLLECTIVE(ncclReduce, (Route{.receiver = root, .operation = operation}), int operation,
               int root, const Communicator* ranks, cudaStream_t stream);
SIM_COLLECTIVE(ncclReduceScatter, (Route{.scatters = true, .operation = operation}), int operation,
               const Communicator* ranks, cudaStream_t stream);

int ncclBcast(char* buffer, size_t count, unsigned type, int root, const Communicator* ranks,
              cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, ranks, stream);
}

int ncclSend(const char* from, size_t count, unsigned type, int peer, const Communicator* ranks,
             cudaStream_t stream) {
  if (ranks == nullptr) return kInvalidArgument;
  const Route route{.sender = ranks->rank, .receiver = peer, .channel = Channel::point_to_point};
  return exchange(__func__, {from, nullptr, count, type}, route, ranks, stream);
}

int ncclRecv(char* to, size_t count, unsigned type, int peer, const Communicator* ranks,
             cudaStream_t stream) {
  if (ranks == nullptr) return kInvalidArgument;
  const Route route{.sender = peer, .receiver = ranks->rank, .channel = Channel::point_to_point};
  return exchange(__func__, {nullptr, to, count, type}, route, ranks, stream);
}

}  // extern "C"
