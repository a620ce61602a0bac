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

function(gpumemtrace_add_test)
  cmake_parse_arguments(PARSE_ARGV 0 test "" "NAME;WORKING_DIRECTORY" "COMMAND;GATE")
  if(NOT DEFINED test_NAME OR NOT DEFINED test_COMMAND OR DEFINED test_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: gpumemtrace_add_test(NAME name COMMAND program... [GATE flag...])")
  endif()
  find_program(GPUMEMTRACE_COMMAND gpumemtrace REQUIRED)

  list(POP_FRONT test_COMMAND program)
  if(TARGET ${program})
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
            ${folder}/${stem}.xml ${GPUMEMTRACE_RUN_FLAGS} ${test_GATE} -- ${program} ${test_COMMAND}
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
             -o "${folder_pattern}/${stem}.json" --junit "${folder}/${stem}.xml" ${run_flags} ${gate}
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
