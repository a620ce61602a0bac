// The calling thread's Python frames, in CPython 3.10 to 3.14.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpumemtrace::preload {

struct PythonFrame {
  std::string function;
  std::string file;
  uint32_t line;
  bool is_entry;  // The outermost of those that one native call of the interpreter runs.
};

// Whether the process has CPython in it, of any version.
bool has_python();

// No GIL is needed: a thread's frames change only when that thread runs Python code, and they keep
// their code objects and those objects' strings alive and unchanged.
class Interpreter {
 public:
  // Null in a process with no Python, or with one whose structures are not known.
  static const Interpreter* find();

  // Tells the present frames apart from any others, without reading their text.
  uint64_t fingerprint(size_t most_frames) const;
  std::vector<PythonFrame> frames(size_t most_frames) const;  // Innermost first.

  bool is_internal(uintptr_t address) const { return internals_.contains(address); }
  bool runs_bytecode(uintptr_t address) const { return evaluator_.contains(address); }

  struct Layout;

 private:
  struct Code {
    uintptr_t start = 0;
    uintptr_t end = 0;
    bool contains(uintptr_t address) const { return address >= start && address < end; }
  };

  void walk(size_t most_frames, auto&& visit) const;

  const Layout* layout_ = nullptr;
  const char* (*thread_state_)() = nullptr;
  int (*is_finalizing_)() = nullptr;
  int (*line_at_)(const char* code, int offset_bytes) = nullptr;
  const char* code_type_ = nullptr;
  Code internals_;
  Code evaluator_;
};

}  // namespace gpumemtrace::preload
