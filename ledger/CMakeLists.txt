add_component(ledger STATIC)
target_link_libraries(ledger PUBLIC base)
