# Compiler settings and output folders that every target shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
option(GPUMEMTRACE_WERROR "Treat compiler warnings as errors" OFF)
option(GPUMEMTRACE_FUZZ "Build the fuzzer, which needs clang" OFF)
set(GPUMEMTRACE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Most targets are compiled as one file, which parses the heavy headers once, for the compiler and
# for clang-tidy. File-local names must therefore be unique within a folder.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# The simulator has NVIDIA's sonames, so it stays out of every folder that the loader searches.
set(GPUMEMTRACE_SIM_DIR ${PROJECT_BINARY_DIR}/lib/gpumemtrace/sim)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
if(GPUMEMTRACE_WERROR)
  add_compile_options(-Werror)
endif()
if(GPUMEMTRACE_SANITIZE)
  add_compile_options(-fsanitize=${GPUMEMTRACE_SANITIZE} -fno-sanitize-recover=all -O0 -g1)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # ASan's checks are calls, and UBSan's raise SIGILL, for which ASan prints the stack. Checks in
    # line, and UBSan's messages, would make the build far slower and the library many times larger.
    add_compile_options(--param=asan-instrumentation-with-call-threshold=0 -fsanitize-undefined-trap-on-error)
  endif()
  add_link_options(-fsanitize=${GPUMEMTRACE_SANITIZE})
else()
  # The binaries carry their own C++ library, except with sanitizers, which need the shared one.
  set(GPUMEMTRACE_OWN_LIBSTDCXX -static-libstdc++)
endif()
