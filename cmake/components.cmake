# add_component(): one folder as one target, whose headers only the targets that link it can reach.

find_package(Threads REQUIRED)
find_package(tsl-robin-map REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

function(add_component target type)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(include_root ${CMAKE_CURRENT_BINARY_DIR}/include)
  file(MAKE_DIRECTORY ${include_root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/${folder} SYMBOLIC)
  if(type STREQUAL EXECUTABLE)
    add_executable(${target} ${ARGN})
  else()
    add_library(${target} ${type} ${ARGN})
  endif()
  target_include_directories(${target} PUBLIC ${include_root})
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
