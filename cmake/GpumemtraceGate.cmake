# gpumemtrace_add_test(): add_test(), with the command held to GPU memory budgets.
# This file stands alone, for other projects to include or copy. docs/ci.md has the details.
#
#   gpumemtrace_add_test(NAME <name> COMMAND <target or program> [<argument>...]
#                        [GATE <flag of gpumemtrace run>...] [WORKING_DIRECTORY <folder>])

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
