find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
# Its headers alone, so that a program which links the installed libraries needs nothing more.
find_path(WEFT_TOML_INCLUDE toml++/toml.h REQUIRED)

weft_library(train)
target_link_libraries(weft_train PUBLIC weft::distributed PRIVATE CLI11::CLI11)
target_link_libraries(weft_train PRIVATE absl::flat_hash_map nlohmann_json::nlohmann_json Threads::Threads ${WEFT_XXHASH})
foreach(library IN ITEMS pcre2-8 utf8proc z zstd)
  find_library(WEFT_LIBRARY_${library} ${library} REQUIRED)
  target_link_libraries(weft_train PRIVATE ${WEFT_LIBRARY_${library}})
endforeach()
target_include_directories(weft_train SYSTEM PRIVATE ${WEFT_TOML_INCLUDE})
# CLI11 and toml++ run once, and take far longer to optimize than to compile.
set_source_files_properties(cli/config_file.cc PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(cli/flag_table.cc PROPERTIES
  COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

add_executable(weft main.cc)
target_link_libraries(weft PRIVATE weft::train)
weft_warnings(weft)
