weft_library(jit)
target_link_libraries(weft_jit PUBLIC weft::dsl PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
