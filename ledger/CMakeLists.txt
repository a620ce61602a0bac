add_component(ledger STATIC accounts.cpp catalog.cpp failures.cpp ledger.cpp owner.cpp peaks.cpp
              ranges.cpp regions.cpp replay.cpp state_image.cpp state_store.cpp)
target_link_libraries(ledger PUBLIC tsl::robin_map)
