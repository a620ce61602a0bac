add_component(report STATIC)
target_link_libraries(report PUBLIC ledger PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
