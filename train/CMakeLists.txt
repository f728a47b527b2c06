find_package(CLI11 2.1 REQUIRED)

weft_library(train)
target_link_libraries(weft_train PUBLIC weft::optim PRIVATE CLI11::CLI11)
# CLI11 runs once, and takes far longer to optimize than to compile.
set_source_files_properties(cli/arguments.cc PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

add_executable(weft main.cc)
target_link_libraries(weft PRIVATE weft::train)
weft_warnings(weft)
