weft_library(dsl)
