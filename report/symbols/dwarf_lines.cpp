// Walks each compilation unit once for all of its addresses. libdw's own look-up by address would
// walk it once per address, and needs an index that clang does not write.
#include "report/symbols/dwarf_lines.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>

#include <algorithm>
#include <memory>

#include "base/descriptor.h"

namespace gpumemtrace::report {
namespace {

struct Libdw {
  void* library = dlopen("libdw.so.1", RTLD_LAZY | RTLD_LOCAL);
  bool whole = library != nullptr;

  void* find(const char* name) {
    void* found = whole ? dlsym(library, name) : nullptr;
    whole = found != nullptr;
    return found;
  }

#define FUNCTION(name) \
  decltype(&dwarf_##name) name = reinterpret_cast<decltype(&dwarf_##name)>(find("dwarf_" #name))
  FUNCTION(begin);
  FUNCTION(end);
  FUNCTION(nextcu);
  FUNCTION(offdie);
  FUNCTION(ranges);
  FUNCTION(child);
  FUNCTION(siblingof);
  FUNCTION(tag);
  FUNCTION(attr_integrate);
  FUNCTION(formstring);
  FUNCTION(formudata);
  FUNCTION(getsrc_die);
  FUNCTION(getsrcfiles);
  FUNCTION(filesrc);
  FUNCTION(linesrc);
  FUNCTION(lineno);
#undef FUNCTION
};

const Libdw& dw() {
  static const Libdw loaded;
  return loaded;
}

class Walk {
 public:
  explicit Walk(std::span<const uint64_t> addresses)
      : addresses_(addresses), scopes_(addresses.size()), lines_(addresses.size()) {}

  void unit(Dwarf_Die unit) {
    std::vector<size_t> inside;
    for_each_address(unit, [&](size_t at) { inside.push_back(at); });
    if (inside.empty()) return;
    descend(unit, 0);
    for (const size_t at : inside) {
      if (lines_[at].empty()) describe(unit, at);
    }
  }

  std::vector<std::vector<SourceLine>> take() { return std::move(lines_); }

 private:
  void for_each_address(Dwarf_Die& die, auto&& visit) {
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    for (ptrdiff_t next = 0; (next = dw().ranges(&die, next, &base, &start, &end)) > 0;) {
      if (start <= 1) continue;  // The linker dropped this code.
      for (auto at = std::lower_bound(addresses_.begin(), addresses_.end(), start);
           at != addresses_.end() && *at < end; ++at) {
        visit(static_cast<size_t>(at - addresses_.begin()));
      }
    }
  }

  void descend(Dwarf_Die& parent, int depth) {
    Dwarf_Die die;
    if (depth > 200 || dw().child(&parent, &die) != 0) return;
    do {
      const int tag = dw().tag(&die);
      bool holds_address = false;
      if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine) {
        for_each_address(die, [&](size_t at) {
          if (tag == DW_TAG_subprogram) scopes_[at].clear();
          scopes_[at].push_back(die);
          holds_address = true;
        });
      }
      // A lambda's code is described inside the function that it was written in.
      if (holds_address || tag == DW_TAG_subprogram || tag == DW_TAG_namespace ||
          tag == DW_TAG_lexical_block || tag == DW_TAG_structure_type || tag == DW_TAG_class_type ||
          tag == DW_TAG_module) {
        descend(die, depth + 1);
      }
    } while (dw().siblingof(&die, &die) == 0);
  }

  static std::string text(Dwarf_Die& die, unsigned name) {
    Dwarf_Attribute attribute;
    const char* value = dw().formstring(dw().attr_integrate(&die, name, &attribute));
    return value ? value : "";
  }

  static Dwarf_Word number(Dwarf_Die& die, unsigned name) {
    Dwarf_Attribute attribute;
    Dwarf_Word value = 0;
    dw().formudata(dw().attr_integrate(&die, name, &attribute), &value);
    return value;
  }

  void describe(Dwarf_Die& unit, size_t at) {
    Dwarf_Line* row = dw().getsrc_die(&unit, addresses_[at]);
    if (row == nullptr) return;
    int line = 0;
    dw().lineno(row, &line);
    const char* file = dw().linesrc(row, nullptr, nullptr);
    Dwarf_Files* files = nullptr;
    dw().getsrcfiles(&unit, &files, nullptr);
    if (scopes_[at].empty())
      lines_[at].push_back({"", file ? file : "", static_cast<uint32_t>(line)});
    for (auto scope = scopes_[at].rbegin(); scope != scopes_[at].rend(); ++scope) {
      std::string function = text(*scope, DW_AT_linkage_name);
      if (function.empty()) function = text(*scope, DW_AT_name);
      lines_[at].push_back({std::move(function), file ? file : "", static_cast<uint32_t>(line)});
      file = dw().filesrc(files, number(*scope, DW_AT_call_file), nullptr, nullptr);
      line = static_cast<int>(number(*scope, DW_AT_call_line));
    }
  }

  std::span<const uint64_t> addresses_;
  std::vector<std::vector<Dwarf_Die>> scopes_;  // Outermost first.
  std::vector<std::vector<SourceLine>> lines_;
};

}  // namespace

bool has_line_reader() { return dw().whole; }

std::vector<std::vector<SourceLine>> source_lines(const std::string& path,
                                                  std::span<const uint64_t> addresses) {
  Walk walk(addresses);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file || !has_line_reader()) return walk.take();
  const std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf(dw().begin(file.get(), DWARF_C_READ),
                                                      dw().end);
  size_t header_bytes = 0;
  for (Dwarf_Off at = 0, next = 0;
       dwarf && dw().nextcu(dwarf.get(), at, &next, &header_bytes, nullptr, nullptr, nullptr) == 0;
       at = next) {
    Dwarf_Die unit;
    if (dw().offdie(dwarf.get(), at + header_bytes, &unit)) walk.unit(unit);
  }
  return walk.take();
}

}  // namespace gpumemtrace::report
