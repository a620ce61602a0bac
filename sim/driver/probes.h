// The few kernels whose results the simulator supplies, because a library cannot start without
// them.
#pragma once

#include <functional>
#include <string_view>

namespace sim {

/// What the kernel of this mangled name would do. Empty for a kernel that is not known.
std::function<void()> probe_action(std::string_view kernel, void** arguments);

/// Whether the kernel selects or merges elements, and tells the host how many are left.
bool counts_its_output(std::string_view kernel);

}  // namespace sim
