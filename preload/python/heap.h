// Searches all the objects that the garbage collector knows, during a visit. The heap is only read.
#pragma once

#include "preload/python/visit.h"

namespace gpumemtrace::preload::python {

// Calls `visit` for each instance of any of these classes, the youngest generation first. Returns
// false if the deadline came before the end.
bool for_each_instance(std::initializer_list<Object> classes, Deadline& deadline,
                       const std::function<void(const Object&)>& visit);

// Calls `visit` for each instance of the class, with what keeps it alive. That is `cycle` for
// garbage, and `exception` if it is reachable only through the tracebacks of `exception` and of
// that one's contexts. Returns false if the deadline came before the end.
bool for_each_keeper(const Object& of_class, const Object& exception, Deadline& deadline,
                     const std::function<void(const Object&, ledger::Keeper)>& visit);

}  // namespace gpumemtrace::preload::python
