find_package(CLI11 REQUIRED)

add_component(gpumemtrace_cli EXECUTABLE)
target_link_options(gpumemtrace_cli PRIVATE ${GPUMEMTRACE_OWN_LIBSTDCXX} LINKER:--gc-sections)
target_link_libraries(gpumemtrace_cli PRIVATE formats run CLI11::CLI11 Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(gpumemtrace_cli PROPERTIES OUTPUT_NAME gpumemtrace)
target_compile_definitions(gpumemtrace_cli PRIVATE GPUMEMTRACE_VERSION="${PROJECT_VERSION}")
add_dependencies(gpumemtrace_cli gpumemtrace)

# Argument parsing is most of the build's time here, and none of the program's.
target_compile_options(gpumemtrace_cli PRIVATE -O0)

# The linker keeps the first copy that it meets of each inline function, such as those of
# std::string. The optimised libraries therefore go before this folder's unoptimised code. With the
# usual order, reading a report takes three times as long.
foreach(library base ledger report formats run)
  target_link_options(gpumemtrace_cli PRIVATE
                      "LINKER:--whole-archive,$<TARGET_FILE:${library}>,--no-whole-archive")
endforeach()
