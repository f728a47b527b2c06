find_package(nlohmann_json 3.11 REQUIRED)

weft_library(distributed)
target_link_libraries(weft_distributed PUBLIC weft::optim PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(weft_distributed PRIVATE nlohmann_json::nlohmann_json ${WEFT_XXHASH})
