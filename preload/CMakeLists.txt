# A target of its own, for its property test.
add_component(unwinder STATIC code_map.cpp dynamic_symbols.cpp frame_rules.cpp loader.cpp
              process_state.cpp unwinder.cpp)
target_link_libraries(unwinder PUBLIC report)

add_component(
  gpumemtrace SHARED
  api.cpp
  array_size.cpp
  ballast.cpp
  bypass.cpp
  caps.cpp
  contexts.cpp
  definitions.cpp
  dlsym.S
  driver.cpp
  finish.cpp
  frameworks.cpp
  graphs.cpp
  hooks.cpp
  lifecycle.cpp
  loader_hooks.cpp
  log.cpp
  measurements.cpp
  nvml.cpp
  nvtx.cpp
  nvtx_names.cpp
  nvtx_payloads.cpp
  pools.cpp
  python_frames.cpp
  pytorch.cpp
  recorder.cpp
  routes.cpp
  session.cpp
  setup.cpp
  shared_memory.cpp
  stack_table.cpp
  start_up.cpp
  static_runtimes.cpp
  statistics.cpp
  symbol_search.cpp
  thread_state.cpp)
target_link_libraries(gpumemtrace PRIVATE unwinder report cupti_source cuda_headers static_spdlog
                                          Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(gpumemtrace PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_options(gpumemtrace PRIVATE -Wno-deprecated-declarations)
target_compile_definitions(gpumemtrace PRIVATE GPUMEMTRACE_VERSION="${PROJECT_VERSION}")

# The export list comes from the hook table.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS hook_table.inc)
file(STRINGS hook_table.inc hooks REGEX "^HOOK\\(")
list(TRANSFORM hooks REPLACE "^HOOK\\(([A-Za-z0-9_]+),.*" "\\1")
set(exports ${hooks} dlsym dlclose exit InitializeInjection InitializeInjectionNvtx2
            InitializeInjectionNvtxExtension gpumemtrace_version gpumemtrace_api_v1)
list(APPEND exports _ZN3c1027reportMemoryUsageToProfiler* _ZN3c1027reportOutOfMemoryToProfiler*)
set(version_script ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${version_script} CONTENT "{ global: ${exports}; local: *; };\n")

# libgcc stays dynamic: a private copy aborts the host when an exception crosses one of our frames.
target_link_options(
  gpumemtrace PRIVATE ${GPUMEMTRACE_OWN_LIBSTDCXX} LINKER:--version-script=${version_script}
  LINKER:--wrap=__cxa_atexit LINKER:--gc-sections,--exclude-libs=ALL,-Bsymbolic,-z,now,-z,nodelete,--build-id)
set_target_properties(gpumemtrace PROPERTIES LINK_DEPENDS ${version_script})
