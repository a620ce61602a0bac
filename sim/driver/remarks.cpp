// A listener hears each remark on the thread that caused it, so that it can take that stack.
#include "driver/remarks.h"

#include <cstdio>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "common/signals.h"
#include "driver/call.h"

namespace sim {
namespace {

using Listener = void (*)(int remark, const char* text);

struct Remarks {
  std::mutex lock;
  Listener listener = nullptr;
  std::set<std::pair<Remark, std::string>> made;
};

Remarks& remarks() {
  static auto& all = *new Remarks;
  return all;
}

void make_remark(Remark remark, const char* text) {
  Lock lock(remarks().lock);
  const bool is_first = remarks().made.emplace(remark, text).second;
  const Listener listener = remarks().listener;
  lock.unlock();
  if (is_first && remark == Remark::refusal)
    std::fprintf(stderr, "simulated GPU: %s is not simulated\n", text);
  const bool is_about_a_line = remark == Remark::guess || remark == Remark::read_back;
  if (listener != nullptr && (is_first || is_about_a_line))
    listener(static_cast<int>(remark), text);
}

}  // namespace

void remark_after_call(Remark remark, const char* text) {
  this_thread().remarks.emplace_back(remark, text);
}

void deliver_remarks() {
  for (const auto& [remark, text] : std::exchange(this_thread().remarks, {}))
    make_remark(remark, text);
}

}  // namespace sim

extern "C" void gpumemtrace_sim_tell(int remark, const char* text) {
  sim::make_remark(static_cast<sim::Remark>(remark), text);
}

// A new listener first hears the remarks that came before it.
extern "C" void gpumemtrace_sim_listen(sim::Listener listener) {
  sim::Lock lock(sim::remarks().lock);
  if (std::exchange(sim::remarks().listener, listener) == listener) return;
  const auto earlier = sim::remarks().made;
  lock.unlock();
  for (const auto& [remark, text] : earlier) listener(static_cast<int>(remark), text.c_str());
}
