// A module has GNU's hash table, or else the older one of the ELF standard.
#include "preload/host/dynamic_symbols.h"

namespace gpumemtrace::preload {

DynamicSymbols::DynamicSymbols(const Module& module)
    : bias_(module.bias),
      symbols_(reinterpret_cast<const ElfW(Sym) *>(module.dynamic_address(DT_SYMTAB))),
      names_(module.dynamic_address(DT_STRTAB)),
      versions_(reinterpret_cast<const ElfW(Versym) *>(module.dynamic_address(DT_VERSYM))),
      gnu_hash_(reinterpret_cast<const uint32_t*>(module.dynamic_address(DT_GNU_HASH))),
      old_hash_(reinterpret_cast<const uint32_t*>(module.dynamic_address(DT_HASH))) {}

void* DynamicSymbols::definition_at(uint32_t index, std::string_view name) const {
  constexpr unsigned is_not_default = 0x8000;
  const ElfW(Sym)& symbol = symbols_[index];
  const unsigned type = ELF64_ST_TYPE(symbol.st_info);
  // Stubs that are written in assembly often have no type.
  if (symbol.st_shndx == SHN_UNDEF || (type != STT_FUNC && type != STT_NOTYPE) ||
      (versions_ != nullptr && (versions_[index] & is_not_default) != 0) ||
      name != names_ + symbol.st_name) {
    return nullptr;
  }
  return reinterpret_cast<void*>(bias_ + symbol.st_value);
}

// GNU's table leaves out the first symbols, which are the undefined ones.
uint32_t DynamicSymbols::unhashed_count() const {
  if (gnu_hash_ != nullptr) return gnu_hash_[1];
  return old_hash_ != nullptr ? old_hash_[1] : 0;
}

void* DynamicSymbols::exported(std::string_view name) const {
  if (gnu_hash_ == nullptr) {
    for (uint32_t at = 1; at < unhashed_count(); ++at) {
      if (void* found = definition_at(at, name)) return found;
    }
    return nullptr;
  }
  // The header holds the number of buckets, the first hashed symbol, and the words of a filter.
  const uint32_t bucket_count = gnu_hash_[0];
  const uint32_t* buckets = gnu_hash_ + 4 + gnu_hash_[2] * (sizeof(ElfW(Addr)) / sizeof(uint32_t));
  uint32_t hash = 5381;
  for (const char letter : name) hash = hash * 33 + static_cast<unsigned char>(letter);
  uint32_t at = bucket_count != 0 ? buckets[hash % bucket_count] : 0;
  for (bool more = at != 0; more; ++at) {
    // A chain holds its symbols' hashes, and the lowest bit marks the last of them.
    const uint32_t link = buckets[bucket_count + at - unhashed_count()];
    if (void* found = (link | 1) == (hash | 1) ? definition_at(at, name) : nullptr) return found;
    more = (link & 1) == 0;
  }
  return nullptr;
}

bool DynamicSymbols::imports(std::string_view name) const {
  for (uint32_t at = 1; at < unhashed_count(); ++at) {
    if (symbols_[at].st_shndx == SHN_UNDEF && name == names_ + symbols_[at].st_name) return true;
  }
  return false;
}

}  // namespace gpumemtrace::preload
