// C++ function names, from the linker's form to a person's.
#pragma once

#include <string>
#include <string_view>

namespace gpumemtrace::report {

// Also drops the suffixes of the compiler's copies, such as ".cold" and ".isra.0".
std::string demangle(std::string_view symbol);

// "void ns::f<int>(int) const" becomes "ns::f<int>".
std::string without_parameters(std::string_view signature);

// "std::vector<int, std::allocator<int> >::resize" becomes "std::vector<...>::resize".
std::string without_template_arguments(std::string_view function);

}  // namespace gpumemtrace::report
