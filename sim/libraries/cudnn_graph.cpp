// cuDNN's graph API. Its engines compute nothing. Unless a setting offers a convolution several,
// one engine suits every graph, and it needs no workspace.
#include <algorithm>
#include <cstdint>
#include <string>

#include "common/refusal.h"
#include "common/text.h"
#include "libraries/cudnn.h"

using namespace sim;
using namespace sim::cudnn;

namespace {

// From cudnnBackendDescriptorType_t: the forward convolution and its two gradients.
constexpr int kFirstConvolution = 10;
constexpr int kLastConvolution = 12;

// From cudnnBackendAttributeType_t.
constexpr int kDescriptorType = 15;

// From cudnnBackendAttributeName_t.
enum Attribute {
  kHeuristicResults = 202,
  kConfigEngine = 300,
  kConfigKnobChoices = 302,
  kConfigWorkspaceBytes = 303,
  kConfigSharedBytes = 304,
  kPlanConfig = 401,
  kPlanWorkspaceBytes = 402,
  kGraphEngineCount = 802,
  kEngineIndex = 1301,
  kEngineKnobs = 1302,
  kEngineNumericalNotes = 1303,
  kEngineBehaviorNotes = 1305,
};

// An operation, or something that is built from operations: a graph, an engine or a plan.
struct Node {
  bool has_convolution = false;
  int64_t engine = 0;
  int64_t workspace_bytes = 0;
};

void inherit(Node* whole, const Node* part) {
  if (whole != nullptr && part != nullptr && part->has_convolution) *whole = *part;
}

// The engines that suit a graph, best first. There are none if the setting cannot be read.
std::vector<Node> engines_for(const Node& graph) {
  std::string_view sizes = setting("GPUMEMTRACE_SIM_WORKSPACES_MIB");
  if (!graph.has_convolution || sizes.empty()) return {graph};
  std::vector<Node> engines;
  while (!sizes.empty()) {
    const auto size_mib = parse_count(take_item(sizes, ','));
    if (!size_mib || *size_mib > INT32_MAX) return {};
    engines.push_back({true, std::ssize(engines), static_cast<int64_t>(*size_mib << 20)});
  }
  return engines;
}

}  // namespace

extern "C" {

int cudnnBackendCreateDescriptor(int type, Node** result) {
  if (const int status = create(result, kBadParameter)) return status;
  (*result)->has_convolution = type >= kFirstConvolution && type <= kLastConvolution;
  return kSuccess;
}

int cudnnBackendDestroyDescriptor(Node* descriptor) { return destroy(descriptor); }

int cudnnBackendSetAttribute(Node* descriptor, int /*attribute*/, int type, int64_t count,
                             const void* values) {
  if (descriptor == nullptr) return kBadParameter;
  if (type != kDescriptorType || values == nullptr) return kSuccess;
  for (int64_t i = 0; i < count; ++i)
    inherit(descriptor, static_cast<const Node* const*>(values)[i]);
  return kSuccess;
}

int cudnnBackendGetAttribute(const Node* descriptor, int attribute, int /*type*/, int64_t capacity,
                             int64_t* count, void* values) {
  if (descriptor == nullptr) return kBadParameter;
  const auto give = [&](auto value) {
    if (capacity > 0 && values != nullptr) *static_cast<decltype(value)*>(values) = value;
  };
  int64_t available = 1;
  switch (attribute) {
    case kHeuristicResults: {
      const std::vector<Node> engines = engines_for(*descriptor);
      if (engines.empty())
        return refuse("this value of GPUMEMTRACE_SIM_WORKSPACES_MIB", kNotSupported);
      available = std::ssize(engines);
      if (capacity <= 0 || values == nullptr) break;
      available = std::min(available, capacity);
      for (int64_t i = 0; i < available; ++i) inherit(static_cast<Node**>(values)[i], &engines[i]);
      break;
    }
    case kPlanConfig:
    case kConfigEngine:  // The caller's own descriptor now stands for the same engine.
      if (capacity > 0 && values != nullptr) inherit(*static_cast<Node**>(values), descriptor);
      break;
    case kGraphEngineCount: give(int64_t{std::ssize(engines_for(*descriptor))}); break;
    case kEngineIndex: give(descriptor->engine); break;
    case kConfigWorkspaceBytes:
    case kPlanWorkspaceBytes: give(descriptor->workspace_bytes); break;
    case kConfigSharedBytes: give(int32_t{0}); break;
    case kConfigKnobChoices:
    case kEngineKnobs:
    case kEngineNumericalNotes:
    case kEngineBehaviorNotes: available = 0; break;
    default:
      return refuse(("cudnnBackendGetAttribute of attribute " + std::to_string(attribute)).c_str(),
                    kNotSupported);
  }
  if (count != nullptr) *count = available;
  return kSuccess;
}

int cudnnBackendExecute(const StreamHandle* handle, const Node* plan) {
  if (handle == nullptr || plan == nullptr) return kBadParameter;
  return skip_kernels(plan->has_convolution ? "convolution" : nullptr);
}

}  // extern "C"

SIM_ACCEPT(cudnnBackendFinalize, kBadParameter);
