find_package(GTest REQUIRED)
find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_file(GPUMEMTRACE_REAL_CUPTI libcupti.so.13 NO_DEFAULT_PATH PATHS ${GPUMEMTRACE_CUDA_ROOT}
          PATH_SUFFIXES lib lib64 extras/CUPTI/lib64)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(sim_tests calls_test.cpp cupti_test.cpp driver_test.cpp graph_test.cpp
                         runtime_test.cpp storage_test.cpp)
target_include_directories(sim_tests PRIVATE ${PROJECT_SOURCE_DIR}/sim)
target_compile_options(sim_tests PRIVATE -O0)  # builds much faster
target_compile_definitions(sim_tests PRIVATE CUDA_ENABLE_DEPRECATED
  SIM_DIR="${GPUMEMTRACE_SIM_DIR}" REAL_CUPTI="${GPUMEMTRACE_REAL_CUPTI}"
  CUDA_TYPEDEFS_HEADER="${GPUMEMTRACE_CUDA_ROOT}/include/cudaTypedefs.h")
target_link_libraries(sim_tests PRIVATE cuda_headers sim_driver sim_runtime_13 sim_cupti_13
                                        GTest::gtest_main ${CMAKE_DL_LIBS})
set_target_properties(sim_tests PROPERTIES UNITY_BUILD ON)
add_dependencies(sim_tests sim)
add_test(NAME sim COMMAND sim_tests)
# NVIDIA's libraries may be on the user's LD_LIBRARY_PATH.
set_tests_properties(sim PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${GPUMEMTRACE_SIM_DIR})

# Python cannot load libraries that were built with a sanitizer.
if(NOT GPUMEMTRACE_SANITIZE)
  add_library(sim_injection MODULE injection.cpp)
  add_test(NAME sim_books COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/books_test.py
                                  ${GPUMEMTRACE_SIM_DIR} $<TARGET_FILE:sim_injection>)
endif()
