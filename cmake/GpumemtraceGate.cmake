# Tests that are held to GPU memory budgets. This file stands alone, for other projects to include or
# copy. docs/tests.md has the details.
#
#   gpumemtrace_add_test(NAME <name> COMMAND <target or program> [<argument>...]
#                        [GATE <flag of gpumemtrace run>...] [WORKING_DIRECTORY <folder>])
#
#   gpumemtrace_discover_tests(<GoogleTest target> [GATE <flag>...] [EXTRA_ARGS <argument>...]
#                              [TEST_PREFIX <text>] [WORKING_DIRECTORY <folder>])

include_guard(GLOBAL)

set(GPUMEMTRACE_RUN_FLAGS "" CACHE STRING "Flags of `gpumemtrace run` for every test, such as --sim")

# Sets `result` to the target that brings a static CUDA runtime into the program, or to "".
function(_gpumemtrace_find_static_runtime program result)
  set(found "")
  set(has_cuda_code FALSE)
  set(seen "")
  set(waiting ${program})
  while(NOT waiting STREQUAL "")
    list(POP_FRONT waiting item)
    string(REGEX REPLACE "^[$]<LINK_ONLY:(.*)>$" "\\1" item "${item}")
    if(item MATCHES "cudart_static(\\.a)?$")
      set(found ${program})
    endif()
    if(item IN_LIST seen)
      continue()
    endif()
    list(APPEND seen "${item}")
    if(NOT TARGET "${item}")
      continue()
    endif()
    get_target_property(type ${item} TYPE)
    set(properties INTERFACE_LINK_LIBRARIES)
    if(type STREQUAL "SHARED_LIBRARY" AND NOT item STREQUAL program)
      # A shared library is linked with a runtime of its own.
      _gpumemtrace_find_static_runtime(${item} inner)
      list(APPEND found ${inner})
    elseif(NOT type STREQUAL "INTERFACE_LIBRARY")
      list(APPEND properties LINK_LIBRARIES)
      get_target_property(sources ${item} SOURCES)
      if(sources MATCHES "[.]cu(;|$)")
        set(has_cuda_code TRUE)
      endif()
    endif()
    foreach(property IN LISTS properties)
      get_property(libraries TARGET ${item} PROPERTY ${property})
      list(APPEND waiting ${libraries})
    endforeach()
  endwhile()
  get_property(runtime TARGET ${program} PROPERTY CUDA_RUNTIME_LIBRARY)
  if("${runtime}" STREQUAL "")
    set(runtime "${CMAKE_CUDA_RUNTIME_LIBRARY_DEFAULT}")
  endif()
  string(TOUPPER "${runtime}" runtime)
  if(has_cuda_code AND runtime STREQUAL "STATIC" AND NOT "CUDA::cudart" IN_LIST seen)
    set(found ${program})
  endif()
  list(POP_FRONT found first)
  set(${result} "${first}" PARENT_SCOPE)
endfunction()

function(_gpumemtrace_warn_of_static_runtime program)
  _gpumemtrace_find_static_runtime(${program} culprit)
  if(NOT culprit STREQUAL "")
    message(WARNING "${culprit} links the static CUDA runtime, which cannot run on the simulated GPU, so the "
                    "gate cannot vouch for the tests of ${program}. Configure with "
                    "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared, and link CUDA::cudart in place of CUDA::cudart_static.")
  endif()
endfunction()

# The check waits for the end of the folder, since a target may get its libraries after its tests.
function(_gpumemtrace_check_runtime program flags)
  get_property(checked GLOBAL PROPERTY gpumemtrace_checked_targets)
  if(NOT "${GPUMEMTRACE_RUN_FLAGS};${flags}" MATCHES "(^|;)--sim(=|;|$)" OR program IN_LIST checked)
    return()
  endif()
  set_property(GLOBAL APPEND PROPERTY gpumemtrace_checked_targets ${program})
  if(CMAKE_VERSION VERSION_LESS 3.19)
    _gpumemtrace_warn_of_static_runtime(${program})
  else()
    cmake_language(EVAL CODE "cmake_language(DEFER CALL _gpumemtrace_warn_of_static_runtime ${program})")
  endif()
endfunction()

function(gpumemtrace_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 test "" "NAME;WORKING_DIRECTORY" "COMMAND;GATE")
  if(NOT DEFINED test_NAME OR NOT DEFINED test_COMMAND OR DEFINED test_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: gpumemtrace_add_test(NAME name COMMAND program... [GATE flag...])")
  endif()
  find_program(GPUMEMTRACE_COMMAND gpumemtrace REQUIRED)

  list(POP_FRONT test_COMMAND program)
  if(TARGET ${program})
    _gpumemtrace_check_runtime(${program} "${test_GATE}")
    set(program $<TARGET_FILE:${program}>)
  endif()
  if(NOT DEFINED test_WORKING_DIRECTORY)
    set(test_WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/gpumemtrace)
  file(MAKE_DIRECTORY ${folder})
  string(REGEX REPLACE "[^A-Za-z0-9_.-]" "_" stem "${test_NAME}")
  string(REPLACE "%" "%%" folder_pattern "${folder}")

  add_test(
    NAME ${test_NAME}
    COMMAND ${GPUMEMTRACE_COMMAND} run --fail-on-leak -o ${folder_pattern}/${stem}.json --junit
            ${folder_pattern}/${stem}.xml ${GPUMEMTRACE_RUN_FLAGS} ${test_GATE} -- ${program} ${test_COMMAND}
    WORKING_DIRECTORY ${test_WORKING_DIRECTORY})
endfunction()

# CTest runs this each time, after the variables that gpumemtrace_discover_tests() puts before it. The
# tests are listed under the profiler too, since the program may need the simulated GPU to start.
set_property(GLOBAL PROPERTY gpumemtrace_discovery_script [==[
cmake_policy(PUSH)
cmake_policy(VERSION 3.18)
string(REPLACE "%" "%%" folder_pattern "${folder}")
execute_process(
  COMMAND "${command}" run --summary off -o /dev/null ${run_flags} -- "${program}" ${arguments}
          --gtest_list_tests
  WORKING_DIRECTORY "${working_directory}"
  RESULT_VARIABLE status OUTPUT_VARIABLE listing ERROR_VARIABLE errors)
# The values of parameters follow a #, and may hold anything.
string(REGEX REPLACE " *#[^\n]*" "" listing "${listing}")
string(REGEX REPLACE "[][;\\]" "?" listing "${listing}")
string(REPLACE "\n" ";" lines "${listing}")
set(suite "")
set(found FALSE)
foreach(line IN LISTS lines)
  if(line MATCHES "^[^ ]+[.]$")
    set(suite "${line}")
  elseif(NOT suite STREQUAL "" AND line MATCHES "^  ([^ ]+)$")
    set(found TRUE)
    set(test "${suite}${CMAKE_MATCH_1}")
    set(name "${prefix}${test}")
    string(REGEX REPLACE "[^A-Za-z0-9_.-]" "-" stem "${target}.${name}")
    add_test("${name}" "${command}" run --fail-on-leak --allow-no-gpu
             -o "${folder_pattern}/${stem}.json" --junit "${folder_pattern}/${stem}.xml" ${run_flags} ${gate}
             -- "${program}" ${arguments} "--gtest_filter=${test}")
    set_tests_properties("${name}" PROPERTIES WORKING_DIRECTORY "${working_directory}"
                                              SKIP_REGULAR_EXPRESSION "\\[  SKIPPED \\]")
    if(test MATCHES "(^|[./])DISABLED_")
      set_tests_properties("${name}" PROPERTIES DISABLED TRUE)
    endif()
  endif()
endforeach()
# The run flags may include a gate. Its verdicts, 23 and 24, do not matter for the listing.
if(NOT found OR NOT status MATCHES "^(0|23|24)$")
  message(WARNING "The tests of ${program} could not be listed (${status}): ${errors}")
  add_test("${prefix}${target}_NOT_LISTED" "${cmake}" -E false)
endif()
cmake_policy(POP)
]==])

function(gpumemtrace_discover_tests target)
  cmake_parse_arguments(PARSE_ARGV 1 tests "" "TEST_PREFIX;WORKING_DIRECTORY" "GATE;EXTRA_ARGS")
  if(NOT TARGET ${target} OR DEFINED tests_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: gpumemtrace_discover_tests(target [GATE flag...])")
  endif()
  find_program(GPUMEMTRACE_COMMAND gpumemtrace REQUIRED)
  _gpumemtrace_check_runtime(${target} "${tests_GATE}")
  if(NOT DEFINED tests_WORKING_DIRECTORY)
    set(tests_WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  endif()
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/gpumemtrace)
  file(MAKE_DIRECTORY ${folder})
  get_property(script GLOBAL PROPERTY gpumemtrace_discovery_script)
  string(MAKE_C_IDENTIFIER "${tests_TEST_PREFIX}${target}" stem)
  set(stem ${folder}/${stem}_tests)

  file(GENERATE OUTPUT "${stem}-$<CONFIG>.cmake" CONTENT "
set(target [=[${target}]=])
set(program [=[$<TARGET_FILE:${target}>]=])
set(command [=[${GPUMEMTRACE_COMMAND}]=])
set(cmake [=[${CMAKE_COMMAND}]=])
set(run_flags [=[${GPUMEMTRACE_RUN_FLAGS}]=])
set(gate [=[${tests_GATE}]=])
set(arguments [=[${tests_EXTRA_ARGS}]=])
set(prefix [=[${tests_TEST_PREFIX}]=])
set(folder [=[${folder}]=])
set(working_directory [=[${tests_WORKING_DIRECTORY}]=])
${script}")
  get_property(is_multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  set(config "${CMAKE_BUILD_TYPE}")
  if(is_multi_config)
    set(config "\${CTEST_CONFIGURATION_TYPE}")
  endif()
  file(WRITE "${stem}.cmake" "include(\"${stem}-${config}.cmake\")\n")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${stem}.cmake")
endfunction()
