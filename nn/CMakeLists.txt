find_package(nlohmann_json 3.11 REQUIRED)

weft_library(nn)
target_link_libraries(weft_nn PUBLIC weft::ops PRIVATE nlohmann_json::nlohmann_json)
