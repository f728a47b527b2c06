weft_library(distributed)
target_link_libraries(weft_distributed PUBLIC weft::optim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
