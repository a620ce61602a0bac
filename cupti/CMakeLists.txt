add_component(cupti_source STATIC)
target_link_libraries(cupti_source PUBLIC ledger PRIVATE cuda_headers ${CMAKE_DL_LIBS})
