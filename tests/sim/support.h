// Runs a test's body on a simulated machine of its own.
#pragma once

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <functional>
#include <map>
#include <string>

#include "driver/books.h"

using sim::kGiB;
using sim::kMiB;
using Environment = std::map<std::string, std::string>;

#define ASSERT_OK(call) ASSERT_EQ(static_cast<int>(call), 0)

/// The simulator reads its settings once, so `body` gets a process of its own.
inline pid_t start_process(const Environment& environment, const std::function<void()>& body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  for (const char* name :
       {"GPUMEMTRACE_SIM", "GPUMEMTRACE_SIM_OTHERS", "GPUMEMTRACE_SIM_CUPTI",
        "GPUMEMTRACE_SIM_VALUES", "CUDA_VISIBLE_DEVICES", "CUDA_INJECTION64_PATH"}) {
    unsetenv(name);
  }
  const std::string books_path = testing::TempDir() + "sim-books-" + std::to_string(getpid());
  setenv("GPUMEMTRACE_SIM_BOOKS", books_path.c_str(), 1);
  for (const auto& [name, value] : environment) setenv(name.c_str(), value.c_str(), 1);
  body();
  unlink(books_path.c_str());
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure() ? 1 : 0);
}

inline void expect_success(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

inline void in_process(const Environment& environment, const std::function<void()>& body) {
  expect_success(start_process(environment, body));
}

/// This process's books, as they are in the file.
inline sim::Books books() {
  sim::Books result{};
  const int file = open(std::getenv("GPUMEMTRACE_SIM_BOOKS"), O_RDONLY);
  EXPECT_EQ(read(file, &result, sizeof(result)), sizeof(result));
  close(file);
  return result;
}

inline sim::Tally device_books(int device = 0) { return books().devices[device].memory; }

/// A test on two 1 GiB devices.
#define SIM_TEST(suite, name)                                                             \
  void suite##_##name();                                                                  \
  TEST(suite, name) { in_process({{"GPUMEMTRACE_SIM", "2xh100:1GiB"}}, suite##_##name); } \
  void suite##_##name()
