# The example, linked to NVIDIA's shared runtime so that one binary runs on a GPU and under --sim.

if(NOT GPUMEMTRACE_NVCC)
  message(WARNING "No nvcc in ${GPUMEMTRACE_CUDA_ROOT}/bin: the example is left out.")
  return()
endif()

find_library(GPUMEMTRACE_CUDART libcudart.so.13 REQUIRED NO_DEFAULT_PATH
             PATHS ${GPUMEMTRACE_CUDA_ROOT}/lib64 ${GPUMEMTRACE_CUDA_ROOT}/lib)

# An executable of one .cu file. nvcc only compiles, so that the caller can choose the runtime.
function(add_nvcc_executable target source)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${target}.o)
  add_custom_command(
    OUTPUT ${object} DEPENDS ${source} COMMENT "Building CUDA object ${target}.o" VERBATIM
    COMMAND ${GPUMEMTRACE_NVCC} -g -I${GPUMEMTRACE_CUDA_ROOT}/include -c ${source} -o ${object})
  add_executable(${target} ${object})
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX
                                             RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endfunction()

add_nvcc_executable(example_leak ${CMAKE_CURRENT_SOURCE_DIR}/leak.cu)
set_target_properties(example_leak PROPERTIES OUTPUT_NAME leak)
target_link_libraries(example_leak PRIVATE ${GPUMEMTRACE_CUDART})
