# find_package(gpumemtrace) gives gpumemtrace::cli, gpumemtrace::api (the optional header, with
# nothing to link), GPUMEMTRACE_LIBRARY (the file to preload) and the CTest gate.

get_filename_component(_gpumemtrace_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(GPUMEMTRACE_LIBRARY "${_gpumemtrace_prefix}/lib/libgpumemtrace.so")
set(GPUMEMTRACE_COMMAND "${_gpumemtrace_prefix}/bin/gpumemtrace")

if(NOT TARGET gpumemtrace::cli)
  add_executable(gpumemtrace::cli IMPORTED)
  set_target_properties(gpumemtrace::cli PROPERTIES IMPORTED_LOCATION "${GPUMEMTRACE_COMMAND}")
  add_library(gpumemtrace::api INTERFACE IMPORTED)
  target_include_directories(gpumemtrace::api INTERFACE "${_gpumemtrace_prefix}/include")
  target_link_libraries(gpumemtrace::api INTERFACE ${CMAKE_DL_LIBS})
endif()
unset(_gpumemtrace_prefix)

include("${CMAKE_CURRENT_LIST_DIR}/GpumemtraceGate.cmake")
