# scripts/fuzz.sh builds this with clang. Any other build only lists it, for clang-tidy.
add_component(fuzzer EXECUTABLE)
set_target_properties(fuzzer PROPERTIES EXCLUDE_FROM_ALL ON)
target_compile_definitions(fuzzer PRIVATE FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
if(NOT GPUMEMTRACE_FUZZ)
  target_link_libraries(fuzzer PRIVATE report)
  return()
endif()

# Optimising code with sanitizers is slow, so the part of report/ that few runs reach is built
# without it, and the gates are left out.
get_target_property(sources report SOURCES)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/report/)
list(FILTER sources EXCLUDE REGEX "/report/gate/[^/]*$")
set(seldom_run "/report/(compare|json|summary)/[^/]*$")
set(seldom_run_sources ${sources})
list(FILTER seldom_run_sources INCLUDE REGEX ${seldom_run})
list(FILTER sources EXCLUDE REGEX ${seldom_run})
add_component(report_building STATIC ONLY ${sources})
add_component(report_printing STATIC ONLY ${seldom_run_sources})
target_link_libraries(report_building PUBLIC ledger ${CMAKE_DL_LIBS})
target_link_libraries(report_printing PUBLIC report_building PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(fuzzer PRIVATE report_printing -fsanitize=fuzzer)
target_link_options(fuzzer PRIVATE LINKER:--wrap=mmap,--wrap=mprotect,--wrap=munmap) # reused_pages.cpp

target_compile_options(report_printing PRIVATE -O0)
target_compile_options(fuzzer PRIVATE -O0)
foreach(target base ledger report_building)
  target_compile_options(${target} PRIVATE -O1)
  # These come first, since the linker keeps the first copy of an inline function that it finds.
  target_link_options(fuzzer PRIVATE LINKER:--whole-archive,$<TARGET_FILE:${target}>,--no-whole-archive)
endforeach()
foreach(target base ledger report_building report_printing fuzzer)
  target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS)
  # These check every use of a pointer, which ASan does too, and make the build far slower.
  target_compile_options(${target} PRIVATE -fno-sanitize=null,alignment,object-size,pointer-overflow,vptr)
endforeach()
# libFuzzer is guided by the edges of the product's code, and not by those of the harness.
foreach(target base ledger report_building report_printing)
  target_compile_options(${target} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
endforeach()
