# Hosts that need a binary of their own.

add_compile_definitions(_GNU_SOURCE)
set_directory_properties(PROPERTIES LINK_OPTIONS "")
if(GPUMEMTRACE_SANITIZE)
  add_link_options(-fsanitize=${GPUMEMTRACE_SANITIZE})
endif()

add_executable(c_host c_host.c)
target_link_libraries(c_host PRIVATE Threads::Threads)
add_library(unwinding_plugin MODULE unwinding_plugin.cpp)
target_link_libraries(unwinding_plugin PRIVATE sim_driver)
foreach(preload second_preload quota_preload driver_habits device_file_handles private_runtime)
  add_library(${preload} MODULE ${preload}.c)
endforeach()
# Its dlsym is called before a sanitizer's runtime has started.
target_compile_options(quota_preload PRIVATE -fno-sanitize=all)
add_executable(weak_host weak_host.c)

add_library(stub_library SHARED stub_library.c)
add_library(stub_user MODULE stub_user.c)
target_link_libraries(stub_user PRIVATE stub_library)
target_link_options(stub_user PRIVATE LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY})

# Each of these has one of NVIDIA's names, and so a folder of its own.
function(add_look_alike target name version)
  add_library(${target} SHARED ${target}.c)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.${version}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${target})
endfunction()
add_look_alike(forwarding_driver cuda 1)
add_look_alike(counting_nvml nvidia-ml 1)
add_look_alike(fft_library cufft_test 1)
target_link_libraries(fft_library PRIVATE sim_driver)

add_library(fork_handlers SHARED fork_handlers.c)
target_link_libraries(fork_handlers PUBLIC sim_driver)
add_executable(unruly unruly.cpp)
target_link_libraries(unruly PRIVATE fork_handlers scenario scenario_gpu)
target_link_options(unruly PRIVATE LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
                    ${GPUMEMTRACE_OWN_LIBSTDCXX})

add_library(early_library SHARED early_library.c)
target_link_libraries(early_library PUBLIC sim_driver)
set(variants plain)
if(NOT GPUMEMTRACE_SANITIZE)
  list(APPEND variants address thread)
endif()
foreach(variant ${variants})
  add_executable(early_host_${variant} early_host.c)
  target_link_libraries(early_host_${variant} PRIVATE early_library)
  target_link_options(early_host_${variant} PRIVATE LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  if(NOT variant STREQUAL plain)
    target_compile_options(early_host_${variant} PRIVATE -fsanitize=${variant})
    target_link_options(early_host_${variant} PRIVATE -fsanitize=${variant})
  endif()
endforeach()
