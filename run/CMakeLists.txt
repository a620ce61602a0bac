add_component(run STATIC)
target_link_libraries(run PUBLIC report)
