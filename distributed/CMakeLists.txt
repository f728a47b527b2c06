weft_library(distributed)
target_link_libraries(weft_distributed PUBLIC weft::optim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(weft_distributed PRIVATE ${WEFT_XXHASH})
