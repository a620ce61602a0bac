// What the profiler's clock and the readers of its times agree on.
#pragma once

#include <cstdint>

namespace gpumemtrace {

// The most by which an event's time can be off. Two events of different processes that lie nearer
// to each other may have come in either order.
inline constexpr uint64_t clock_error_ns = 20'000;

}  // namespace gpumemtrace
