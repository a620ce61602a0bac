// Registration, as nvcc's crt/host_runtime.h calls it. The driver cannot read compiled code, so
// each program is handed to it as PTX that declares the same kernels and variables.
#include "runtime/program.h"

#include <list>
#include <map>
#include <mutex>
#include <string>

#include "common/signals.h"
#include "runtime/call.h"

namespace cudart {
namespace {

struct Program {
  std::string ptx = ".version 8.0\n";
  std::map<void**, const char*> managed_variables;  // where the host keeps each one's address
  CUlibrary library = nullptr;
};

struct Entry {
  Program* program;
  const char* name;
  bool managed = false;
};

struct Programs {
  std::mutex mutex;
  std::list<Program> all;
  std::map<const void*, Entry> kernels;
  std::map<const void*, Entry> variables;
};

// Programs register from static constructors, which may run before ours. The first call may also
// be at an exit from a signal handler, where the heap cannot be used.
Programs& programs() {
  alignas(Programs) static char storage[sizeof(Programs)];
  static auto& state = *new (storage) Programs;
  return state;
}

Program& program_of(void** handle) { return *reinterpret_cast<Program*>(handle); }

CUlibrary library_of(Program& program) {
  if (program.library == nullptr) {
    driver().cuLibraryLoadData(&program.library, program.ptx.c_str(), nullptr, nullptr, 0, nullptr,
                               nullptr, 0);
  }
  return program.library;
}

void unload(Program& program) {
  if (program.library != nullptr) loaded_driver()->cuLibraryUnload.attempt(program.library);
  program.library = nullptr;
}

void declare_variable(void** handle, const void* host_variable, const char* name, size_t size_bytes,
                      bool managed) {
  const sim::Lock lock{programs().mutex};
  Program& program = program_of(handle);
  program.ptx.append(managed ? ".global .attribute(.managed) .b8 " : ".global .b8 ")
      .append(name)
      .append("[" + std::to_string(size_bytes) + "];\n");
  programs().variables[host_variable] = {&program, name, managed};
}

void place_managed_variables(Program& program) {
  const Driver& api = in_context();
  const sim::Lock lock{programs().mutex};
  for (const auto& [slot, name] : program.managed_variables) {
    api.cuLibraryGetManaged(slot, nullptr, library_of(program), name);
    programs().variables[*slot] = {&program, name, true};
  }
}

}  // namespace

CUkernel find_kernel(const void* kernel) {
  const Driver& api = in_context();
  const sim::Lock lock{programs().mutex};
  auto handle = convert<CUkernel>(kernel);
  if (const auto found = programs().kernels.find(kernel); found != programs().kernels.end()) {
    api.cuLibraryGetKernel(&handle, library_of(*found->second.program), found->second.name);
  }
  return handle;
}

CUfunction find_function(const void* kernel) {
  CUkernel handle = find_kernel(kernel);
  CUfunction function = nullptr;
  const CUresult status = driver().cuKernelGetFunction.attempt(&function, handle);
  require(status != CUDA_ERROR_INVALID_HANDLE, cudaErrorInvalidDeviceFunction);
  check(status);
  return function;
}

Symbol find_symbol(const void* host_variable) {
  const Driver& api = in_context();
  const sim::Lock lock{programs().mutex};
  const auto found = programs().variables.find(host_variable);
  require(found != programs().variables.end(), cudaErrorInvalidSymbol);
  const auto& [program, name, managed] = found->second;
  Symbol symbol{};
  (managed ? api.cuLibraryGetManaged : api.cuLibraryGetGlobal)(&symbol.address, &symbol.size_bytes,
                                                               library_of(*program), name);
  return symbol;
}

void unload_programs() {
  const sim::Lock lock{programs().mutex};
  for (Program& program : programs().all) unload(program);
}

}  // namespace cudart

using namespace cudart;
extern "C" {

void** __cudaRegisterFatBinary(void*) {
  const sim::Lock lock{programs().mutex};
  return reinterpret_cast<void**>(&programs().all.emplace_back());
}

// Loading is lazy, so nothing happens at the end of registration.
void __cudaRegisterFatBinaryEnd(void**) {}

void __cudaUnregisterFatBinary(void** handle) {
  if (has_shut_down()) return;  // The heap may be locked, if a signal handler has called exit().
  const sim::Lock lock{programs().mutex};
  Program* program = &program_of(handle);
  unload(*program);
  const auto is_its = [&](const auto& entry) { return entry.second.program == program; };
  std::erase_if(programs().kernels, is_its);
  std::erase_if(programs().variables, is_its);
  programs().all.remove_if([&](const Program& other) { return &other == program; });
}

void __cudaRegisterFunction(void** handle, const char* host_stub, char*, const char* name, int,
                            uint3*, uint3*, dim3*, dim3*, int*) {
  const sim::Lock lock{programs().mutex};
  program_of(handle).ptx.append(".entry ").append(name).append("() {}\n");
  programs().kernels[host_stub] = {&program_of(handle), name};
}

void __cudaRegisterVar(void** handle, char* host_variable, char*, const char* name, int,
                       size_t size_bytes, int, int) {
  declare_variable(handle, host_variable, name, size_bytes, false);
}

void __cudaRegisterManagedVar(void** handle, void** slot, char*, const char* name, int,
                              size_t size_bytes, int, int) {
  declare_variable(handle, static_cast<const void*>(slot), name, size_bytes, true);
  program_of(handle).managed_variables[slot] = name;
}

char __cudaInitModule(void** handle) {
  return run_call(false, [&] { place_managed_variables(program_of(handle)); }) == cudaSuccess ? 1
                                                                                              : 0;
}

}  // extern "C"
