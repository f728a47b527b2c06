find_package(nlohmann_json 3.11 REQUIRED)

weft_library(nn)
target_link_libraries(weft_nn PUBLIC weft::ops PRIVATE nlohmann_json::nlohmann_json)

# Each file in models/families/ is a family. Nothing else names them, so the linker needs this list.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/models/families models/families/*.cc)
list(TRANSFORM families REPLACE "(.+)\\.cc" "Family \\1()" OUTPUT_VARIABLE declarations)
list(TRANSFORM families REPLACE "(.+)\\.cc" "{\"\\1\", families::\\1()}" OUTPUT_VARIABLE entries)
list(JOIN entries ", " entries)
file(CONFIGURE OUTPUT all_families.cc CONTENT [[
#include "weft/nn/models/family.h"
namespace weft::nn {
namespace families { @declarations@; }
std::map<std::string, Family> all_families() { return {@entries@}; }
}
]])
target_sources(weft_nn PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/all_families.cc)
