// Short runs of a program, told as events. Together they fill every table of the ledger.
#pragma once

#include <span>

#include "tests/unit/books.h"

namespace gpumemtrace::fuzz {

using Scene = void (*)(Books&);
std::span<const Scene> scenes();

// Plays a scene between the start and the exit of a process.
void play(Scene scene, Books& books);

// Leaks in functions, ranges and a library, which give rules something to match.
void leaks(Books& books);

}  // namespace gpumemtrace::fuzz
