cmake_minimum_required(VERSION 3.22)
project(gpumemtrace VERSION 0.1.0 LANGUAGES C CXX ASM)

include(CTest)
include(cmake/options.cmake)
include(cmake/cuda.cmake)
include(cmake/components.cmake)

add_subdirectory(ledger)
add_subdirectory(report)
add_subdirectory(cupti)
add_subdirectory(preload)
add_subdirectory(cli)
add_subdirectory(sim)

if(BUILD_TESTING)
  add_subdirectory(tests/unit)
endif()
