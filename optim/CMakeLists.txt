weft_library(optim)
target_link_libraries(weft_optim PUBLIC weft::nn)
