# When pip builds the project, nobody has run scripts/setup.sh, so it runs here. It unpacks whatever is
# missing into the source folder's .deps, and changes nothing else on the machine.

execute_process(
  COMMAND ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE GPUMEMTRACE_UNPACK=1
          ${PROJECT_SOURCE_DIR}/scripts/setup.sh build COMMAND_ERROR_IS_FATAL ANY)
set(unpacked ${PROJECT_SOURCE_DIR}/.deps/debs/usr)
if(EXISTS ${unpacked})
  list(APPEND CMAKE_PREFIX_PATH ${unpacked})
  include_directories(SYSTEM ${unpacked}/include)
endif()
