// The callbacks that each NVTX instance in the process is given. None of them calls CUDA, since
// ranges are also opened from CUDA's host functions.
#include "preload/nvtx.h"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstring>

#include "preload/lifecycle.h"
#include "preload/nvtx_names.h"
#include "preload/session.h"

namespace gpumemtrace::preload {
namespace {

using Attributes = const nvtxEventAttributes_t*;

// A domain's handle is its name, so every instance agrees on it.
ledger::StringId domain_id(const Access& access, nvtxDomainHandle_t domain) {
  return domain == nullptr ? ledger::StringId::none
                           : access->catalog.text(reinterpret_cast<const char*>(domain));
}

std::string_view name_of(const char* text, std::string&) {
  return text == nullptr ? "" : std::string_view(text, strnlen(text, ledger::limits::name_bytes));
}

std::string_view name_of(const wchar_t* text, std::string& storage) {
  return storage = to_utf8(text);
}

std::string_view name_of(Attributes attributes, std::string& storage) {
  if (attributes == nullptr) return "";
  switch (attributes->messageType) {
    case NVTX_MESSAGE_TYPE_ASCII: return name_of(attributes->message.ascii, storage);
    case NVTX_MESSAGE_TYPE_UNICODE: return name_of(attributes->message.unicode, storage);
    case NVTX_MESSAGE_TYPE_REGISTERED:
      return name_of(reinterpret_cast<const char*>(attributes->message.registered), storage);
    default: return "";
  }
}

// A signal handler may open a range while this thread is inside the ledger.
void with_ranges(auto&& work) {
  if (this_thread.holds_ledger) return;
  with_session([&](Session& session) {
    ledger::ThreadRanges& thread = thread_data().ranges;
    const Access access(session);
    work(access, thread);
  });
}

template <class Message>
int domain_push(nvtxDomainHandle_t domain, Message message) {
  int depth = NVTX_NO_PUSH_POP_TRACKING;
  with_ranges([&](const Access& access, ledger::ThreadRanges& thread) {
    std::string storage;
    depth = access->ranges.push(thread, domain_id(access, domain), name_of(message, storage),
                                access.now_ns);
  });
  return depth;
}

int domain_pop(nvtxDomainHandle_t domain) {
  int depth = NVTX_NO_PUSH_POP_TRACKING;
  with_ranges([&](const Access& access, ledger::ThreadRanges& thread) {
    depth = access->ranges.pop(thread, domain_id(access, domain), access.now_ns);
  });
  return depth;
}

template <class Message>
nvtxRangeId_t domain_start(nvtxDomainHandle_t domain, Message message) {
  nvtxRangeId_t id = 0;
  with_ranges([&](const Access& access, ledger::ThreadRanges&) {
    std::string storage;
    id = access->ranges.start(domain_id(access, domain), name_of(message, storage), access.now_ns);
  });
  return id;
}

void domain_end(nvtxDomainHandle_t, nvtxRangeId_t id) {
  with_ranges(
      [&](const Access& access, ledger::ThreadRanges&) { access->ranges.end(id, access.now_ns); });
}

template <class Text>
const char* keep(Text text, NameType type) {
  const Scoped keeps_errno(errno, errno);
  try {
    std::string storage;
    return keep_name(name_of(text, storage), type);
  } catch (const std::exception&) {
    return nullptr;
  }
}

template <class Text>
const char* create_domain(Text name) {
  return keep(name, NameType::domain);
}

template <class Text>
const char* register_string(nvtxDomainHandle_t, Text text) {
  return keep(text, NameType::message);
}

template <auto function, class... Arguments>
auto in_default_domain(Arguments... arguments) {
  return function(nullptr, arguments...);
}

// Older NVTX libraries have shorter tables.
class CallbackTable {
 public:
  CallbackTable(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &table_, &size_) == 0) size_ = 0;
  }
  void set(unsigned id, auto* function) const {
    if (id < size_ && table_[id] != nullptr) {
      *table_[id] = reinterpret_cast<NvtxFunctionPointer>(reinterpret_cast<void*>(function));
    }
  }

 private:
  NvtxFunctionTable table_ = nullptr;
  unsigned size_ = 0;
};

template <class Message>
void set_ranges(const CallbackTable& core, unsigned push, unsigned start) {
  core.set(push, &in_default_domain<domain_push<Message>, Message>);
  core.set(start, &in_default_domain<domain_start<Message>, Message>);
}

void install(const NvtxExportTableCallbacks& callbacks) {
  const CallbackTable core(callbacks, NVTX_CB_MODULE_CORE);
  set_ranges<const char*>(core, NVTX_CBID_CORE_RangePushA, NVTX_CBID_CORE_RangeStartA);
  set_ranges<const wchar_t*>(core, NVTX_CBID_CORE_RangePushW, NVTX_CBID_CORE_RangeStartW);
  set_ranges<Attributes>(core, NVTX_CBID_CORE_RangePushEx, NVTX_CBID_CORE_RangeStartEx);
  core.set(NVTX_CBID_CORE_RangePop, &in_default_domain<domain_pop>);
  core.set(NVTX_CBID_CORE_RangeEnd, &in_default_domain<domain_end, nvtxRangeId_t>);

  const CallbackTable domains(callbacks, NVTX_CB_MODULE_CORE2);
  domains.set(NVTX_CBID_CORE2_DomainRangePushEx, &domain_push<Attributes>);
  domains.set(NVTX_CBID_CORE2_DomainRangePop, &domain_pop);
  domains.set(NVTX_CBID_CORE2_DomainRangeStartEx, &domain_start<Attributes>);
  domains.set(NVTX_CBID_CORE2_DomainRangeEnd, &domain_end);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringA, &register_string<const char*>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringW, &register_string<const wchar_t*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateA, &create_domain<const char*>);
  domains.set(NVTX_CBID_CORE2_DomainCreateW, &create_domain<const wchar_t*>);
}

}  // namespace

std::string rival_nvtx_tool() {
  const char* path = std::getenv(nvtx_variable);
  return path == nullptr || names_a_gpumemtrace(path) ? "" : path;
}

}  // namespace gpumemtrace::preload

// Called once by each program or library that has NVTX compiled in.
extern "C" __attribute__((visibility("default"))) int InitializeInjectionNvtx2(
    NvtxGetExportTableFunc_t get_table) {
  if (!gpumemtrace::preload::is_preloaded()) return 0;
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr || callbacks->struct_size < sizeof *callbacks) return 0;
  gpumemtrace::preload::install(*callbacks);
  return 1;
}
