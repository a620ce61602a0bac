# Finds CUDA 13's headers (target cuda_headers) and, for the test programs, nvcc.
# scripts/setup.sh unpacks NVIDIA's wheels into .deps/cuda where no such toolkit is installed.

if(NOT GPUMEMTRACE_CUDA_ROOT)
  foreach(root ${PROJECT_SOURCE_DIR}/.deps/cuda/nvidia/cu13 $ENV{CUDA_HOME} /usr/local/cuda)
    if(NOT EXISTS ${root}/include/cuda.h)
      continue()
    endif()
    file(STRINGS ${root}/include/cuda.h is_cuda_13 REGEX "^#define CUDA_VERSION 13")
    if(is_cuda_13)
      set(GPUMEMTRACE_CUDA_ROOT ${root} CACHE PATH "Folder with CUDA 13's include/ and bin/" FORCE)
      break()
    endif()
  endforeach()
endif()
if(NOT GPUMEMTRACE_CUDA_ROOT)
  message(FATAL_ERROR "CUDA 13's headers were not found. Run scripts/setup.sh, or set CUDA_HOME.")
endif()

find_path(GPUMEMTRACE_CUPTI_INCLUDE cupti_activity.h REQUIRED NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH
          PATHS ${GPUMEMTRACE_CUDA_ROOT}/include ${GPUMEMTRACE_CUDA_ROOT}/extras/CUPTI/include)
find_program(GPUMEMTRACE_NVCC nvcc PATHS ${GPUMEMTRACE_CUDA_ROOT}/bin NO_DEFAULT_PATH)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${GPUMEMTRACE_CUDA_ROOT}/include
                                                         ${GPUMEMTRACE_CUPTI_INCLUDE})
