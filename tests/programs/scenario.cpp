// The `main` of every scenario program.
#include "scenario.h"

#include <dlfcn.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace {

std::vector<const char*> arguments;

std::map<std::string, void (*)()>& scenarios() {
  static std::map<std::string, void (*)()> all;
  return all;
}

[[noreturn]] void fail(const char* message) {
  std::fprintf(stderr, "scenario failed: %s\n", message);
  std::_Exit(70);
}

}  // namespace

bool add_scenario(const char* name, void (*body)()) {
  if (!scenarios().emplace(name, body).second) fail("two scenarios have one name");
  return true;
}

int argument_count() { return static_cast<int>(arguments.size()); }

const char* argument(int index) {
  if (static_cast<size_t>(index) >= arguments.size()) fail("too few arguments");
  return arguments[index];
}

bool argument_is(int index, const char* text) { return std::strcmp(argument(index), text) == 0; }

int number_argument(int index) { return std::stoi(argument(index)); }

void note(const char* key, uint64_t value) {
  std::printf("%s=%" PRIu64 "\n", key, value);
  std::fflush(stdout);
}

void expect_equal(int64_t actual, int64_t expected, const char* what, const char* file, int line) {
  if (actual == expected) return;
  std::fprintf(stderr, "%s:%d: got %" PRId64 ", not %" PRId64 "\n", file, line, actual, expected);
  fail(what);
}

void* open_library(const char* path, int flags) {
  void* library = dlopen(path, RTLD_NOW | flags);
  if (!library) fail(dlerror());
  return library;
}

void* find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (!symbol) fail(name);
  return symbol;
}

int main(int argc, char** argv) {
  const auto scenario = scenarios().find(argc > 1 ? argv[1] : "");
  if (scenario == scenarios().end()) {
    std::fprintf(stderr, "usage: %s SCENARIO [ARGS...], where SCENARIO is one of:\n", argv[0]);
    for (const auto& [name, body] : scenarios()) std::fprintf(stderr, "  %s\n", name.c_str());
    return 2;
  }
  arguments.assign(argv + 2, argv + argc);
  scenario->second();
}
