// Sends a dlsym on the handle of one of NVIDIA's libraries to its stand-in. Preloading alone does
// not affect such a look-up, and no search path can: programs often load those libraries by path.
//
// This runs before any constructor, and before a sanitizer has started, so it calls only the
// loader.
#include <dlfcn.h>

#include <atomic>

namespace {

using LookUp = void* (*)(void* handle, const char* name);

struct StandIn {
  const char* prefix;
  const char* library;
};

constexpr StandIn kStandIns[]{
    {"cublas", "libcublas_stand_in.so.1"},     {"curand", "libcublas_stand_in.so.1"},
    {"cudnn", "libcudnn_stand_in.so.1"},       {"cufft", "libcufft_stand_in.so.1"},
    {"cusolver", "libcusolver_stand_in.so.1"}, {"cusparse", "libcusparse_stand_in.so.1"},
    {"nccl", "libnccl_stand_in.so.1"},         {"cupti", "libtracing_stand_in.so.1"},
};

// Every release of the C library has dlsym under the architecture's first symbol version.
#if defined(__x86_64__)
constexpr const char* kVersion = "GLIBC_2.2.5";
#else
constexpr const char* kVersion = "GLIBC_2.17";
#endif

LookUp real_dlsym() {
  static std::atomic<void*> found{nullptr};
  if (found == nullptr) found = dlvsym(RTLD_NEXT, "dlsym", kVersion);
  return reinterpret_cast<LookUp>(found.load());
}

bool starts_with(const char* text, const char* prefix) {
  while (*prefix != '\0' && *text == *prefix) ++text, ++prefix;
  return *prefix == '\0';
}

// A name that the asked library lacks stays missing, since programs probe for features that way.
void* handle_for(void* asked, const char* name) {
  if (asked == RTLD_DEFAULT || asked == RTLD_NEXT || name == nullptr) return asked;
  for (const auto& [prefix, library] : kStandIns) {
    if (!starts_with(name, prefix)) continue;
    void* stand_in = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (stand_in != nullptr && real_dlsym()(stand_in, name) != nullptr &&
        real_dlsym()(asked, name) != nullptr)
      return stand_in;
  }
  return asked;
}

}  // namespace

struct Destination {
  LookUp function;
  void* handle;
};

extern "C" [[gnu::visibility("hidden")]] Destination sim_route_look_up(void* handle,
                                                                       const char* name) {
  return {real_dlsym(), handle_for(handle, name)};
}
