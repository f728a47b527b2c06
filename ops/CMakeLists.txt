weft_library(ops)
target_link_libraries(weft_ops PUBLIC weft::jit)
