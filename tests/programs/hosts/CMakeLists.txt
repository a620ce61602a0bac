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

foreach(module later_driver later_cupti stalling)
  add_library(${module} MODULE ${module}.c)
endforeach()
target_link_libraries(later_cupti PRIVATE -Wl,--no-as-needed sim_cupti_13)

foreach(plugin array_plugin busy_plugin looking_up_plugin)
  add_library(${plugin} MODULE ${plugin}.c)
  target_link_libraries(${plugin} PRIVATE sim_driver)
endforeach()
# The second has the older kind of hash table.
foreach(answer 1 2)
  add_library(tail_calling_${answer} MODULE tail_calling_plugin.c)
  target_compile_definitions(tail_calling_${answer} PRIVATE ANSWER=${answer})
  target_compile_options(tail_calling_${answer} PRIVATE -O2)
endforeach()
target_link_options(tail_calling_2 PRIVATE LINKER:--hash-style=sysv)
foreach(major 12 13)
  add_library(tail_calling_runtime_${major} MODULE tail_calling_runtime.c)
  target_compile_options(tail_calling_runtime_${major} PRIVATE -O2)
  target_link_libraries(tail_calling_runtime_${major} PRIVATE sim_runtime_${major})
endforeach()

foreach(variant small_ggml smaller_ggml)
  add_library(${variant} MODULE small_ggml.c)
  target_link_libraries(${variant} PRIVATE sim_driver)
endforeach()
target_compile_definitions(small_ggml PRIVATE NAMES_TENSORS)

add_library(torch_plug_in MODULE torch_plug_in.c)
add_library(c10 SHARED c10.cpp)
add_library(c10_cuda SHARED c10_cuda.cpp)
target_link_libraries(c10_cuda PUBLIC c10 PRIVATE sim_driver)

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
add_look_alike(gpu_only_cudnn cudnn 9)
add_look_alike(fft_library cufft_test 1)
target_link_libraries(fft_library PRIVATE sim_driver)

add_library(fork_handlers SHARED fork_handlers.c)
target_link_libraries(fork_handlers PUBLIC sim_driver)
add_executable(unruly unruly.cpp)
target_link_libraries(unruly PRIVATE fork_handlers scenario scenario_gpu)
target_link_options(unruly PRIVATE LINKER:-rpath,${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
                    ${GPUMEMTRACE_OWN_LIBSTDCXX})

add_executable(dying dying.cpp)
target_link_libraries(dying PRIVATE scenario scenario_gpu sim_driver)
add_executable(interrupted interrupted.cpp)
target_link_libraries(interrupted PRIVATE scenario scenario_gpu sim_driver sim_runtime_static)

add_library(early_library SHARED early_library.c)
target_link_libraries(early_library PUBLIC sim_driver)
set(variants plain)
if(NOT GPUMEMTRACE_SANITIZE)
  list(APPEND variants address thread)
endif()
foreach(variant ${variants})
  add_executable(early_host_${variant} early_host.c)
  target_link_libraries(early_host_${variant} PRIVATE early_library)
  # The GPU check runs it on another machine, so its run path must be relative.
  set_target_properties(early_host_${variant} PROPERTIES INSTALL_RPATH $ORIGIN
                        BUILD_WITH_INSTALL_RPATH ON SKIP_BUILD_RPATH OFF)
  if(NOT variant STREQUAL plain)
    target_compile_options(early_host_${variant} PRIVATE -fsanitize=${variant})
    target_link_options(early_host_${variant} PRIVATE -fsanitize=${variant})
  endif()
endforeach()
