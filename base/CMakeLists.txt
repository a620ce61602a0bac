add_component(base STATIC)
target_link_libraries(base PUBLIC static_fmt tsl::robin_map)
