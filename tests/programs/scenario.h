// Named scenarios: `PROGRAM NAME ARGS...` runs one. They use CUDA alone, never the profiler.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include <cstddef>
#include <cstdint>

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;

bool add_scenario(const char* name, void (*body)());

#define SCENARIO(name)                                        \
  static void name();                                         \
  static const bool name##_added = add_scenario(#name, name); \
  static void name()

// The scenario's own arguments, from 0.
int argument_count();
const char* argument(int index);
bool argument_is(int index, const char* text);
int number_argument(int index);

// Tells the test something that only the run can know, as a `key=value` line on stdout.
void note(const char* key, uint64_t value);

// Ends the program with status 70 unless the two are equal.
void expect_equal(int64_t actual, int64_t expected, const char* what, const char* file, int line);

#define EXPECT(expected, call) expect_equal((call), (expected), #call, __FILE__, __LINE__)
#define CHECK(call) EXPECT(0, call)

// These end the program with the loader's message when they fail.
void* open_library(const char* path, int flags);
void* find_symbol(void* library, const char* name);

template <typename Function>
Function* find(void* library, const char* name) {
  return reinterpret_cast<Function*>(find_symbol(library, name));
}

struct Range {
  explicit Range(const char* name) { nvtxRangePushA(name); }
  ~Range() { nvtxRangePop(); }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
};

// An empty range, from which a test reads the live bytes at this point.
inline void stage(const char* name) { const Range range(name); }
