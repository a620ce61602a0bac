// A model's modules as a tree, in which repeated layers are one row.
#pragma once

#include "report/report.h"

namespace gpumemtrace::report {

struct ModuleNode {
  std::string name;  // The last part of its name. A numbered layer that repeats has "#".
  std::string type;
  size_t depth = 0;
  uint64_t copies = 0;  // How many modules with one parent the row stands for.
  uint64_t bytes = 0;   // With its children's, as are the kinds.
  Kinds kinds;
  std::vector<size_t> children;  // Largest first.
};

// The first node stands for no module, and has the models as its children.
std::vector<ModuleNode> module_tree(const std::vector<ModuleUsage>& modules);

// The framework's entry among the device's allocators, if the report has its contents.
const Allocator* allocator_with_contents(const Device& device);

}  // namespace gpumemtrace::report
