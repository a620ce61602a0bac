# add_component(): one folder, with the folders inside it, as one target. It takes every source file
# there, except those that are listed after EXCEPT, or just those that are listed after ONLY.
# scripts/check_includes.py says which folders may include which.

find_package(Threads REQUIRED)
find_package(tsl-robin-map REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

function(add_component target type)
  cmake_parse_arguments(PARSE_ARGV 2 files "" "" "ONLY;EXCEPT")
  set(sources ${files_ONLY})
  if(NOT sources)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp *.S)
    list(REMOVE_ITEM sources ${files_EXCEPT})
  endif()
  if(type STREQUAL EXECUTABLE)
    add_executable(${target} ${sources})
  else()
    add_library(${target} ${type} ${sources})
  endif()
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden
                                             VISIBILITY_INLINES_HIDDEN ON UNITY_BUILD ON)
endfunction()

# Distributions ship fmt and spdlog as shared libraries, which the profiler must not need.
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
add_library(static_fmt INTERFACE)
target_link_libraries(static_fmt INTERFACE fmt::fmt-header-only)
add_library(static_spdlog INTERFACE)
target_link_libraries(static_spdlog INTERFACE static_fmt)
target_compile_definitions(static_spdlog INTERFACE SPDLOG_FMT_EXTERNAL)
target_include_directories(
  static_spdlog SYSTEM
  INTERFACE $<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_INCLUDE_DIRECTORIES>)
