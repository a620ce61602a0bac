// The parts of an ELF file that name things. It needs no library, so functions have names even
// where libdw is missing.
#pragma once

#include <elf.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gpumemtrace::report {

// The GNU build id, in hexadecimal, among ELF notes.
std::string build_id_in(std::string_view notes);

class ElfFile {
 public:
  // A file that is missing or is not ELF simply has no contents.
  explicit ElfFile(std::string path);
  ~ElfFile();
  ElfFile(const ElfFile&) = delete;
  ElfFile& operator=(const ElfFile&) = delete;

  explicit operator bool() const { return !sections_.empty(); }
  const std::string& path() const { return path_; }
  std::string_view section(std::string_view name) const;
  std::string build_id() const { return build_id_in(section(".note.gnu.build-id")); }

  // The function that contains each address, or "". The addresses are sorted. One pass over the
  // symbols is quicker than sorting the hundreds of thousands that a large library has.
  std::vector<std::string_view> functions_at(std::span<const uint64_t> addresses) const;

  // Null if the file does not define it, or has been stripped of its name.
  const Elf64_Sym* function_named(std::string_view name) const;

 private:
  void for_each_function(auto&& visit) const;
  std::string_view contents(const Elf64_Shdr& section) const;

  std::string path_;
  std::string_view bytes_;
  std::span<const Elf64_Shdr> sections_;
  std::string_view section_names_;
};

}  // namespace gpumemtrace::report
