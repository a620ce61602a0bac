add_component(
  report STATIC
  build.cpp
  build_devices.cpp
  build_regions.cpp
  describe.cpp
  destination.cpp
  dwarf_lines.cpp
  elf_file.cpp
  files.cpp
  gate.cpp
  growth.cpp
  json_reader.cpp
  json_writer.cpp
  load.cpp
  manifest.cpp
  names.cpp
  origins.cpp
  page.cpp
  settings.cpp
  sizes.cpp
  symbols.cpp
  table.cpp
  table_failures.cpp
  table_regions.cpp
  text.cpp
  user_code.cpp)
target_link_libraries(report PUBLIC ledger static_fmt PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
