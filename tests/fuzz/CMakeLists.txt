if(NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  message(FATAL_ERROR "WEFT_BUILD_FUZZER needs Clang with libFuzzer: give -DCMAKE_CXX_COMPILER=clang++-19")
endif()

# The readers are compiled again with coverage and sanitizers, and take the place of the libraries' own.
set(readers distributed/checkpoint/*.cc jit/tune/results.cc nn/io/*.cc nn/models/*config*.cc
            nn/models/*families.cc train/data/*.cc
            train/text/*.cc)
list(TRANSFORM readers PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB_RECURSE readers CONFIGURE_DEPENDS ${readers})
add_executable(weft_fuzz main.cc targets.cc ../support/bytes.cc ../support/files.cc ${readers})
weft_warnings(weft_fuzz)
target_compile_definitions(weft_fuzz PRIVATE _GLIBCXX_ASSERTIONS WEFT_SOURCE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
target_compile_options(weft_fuzz PRIVATE -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_link_options(weft_fuzz PRIVATE -fsanitize=fuzzer,address,undefined)
target_link_libraries(weft_fuzz PRIVATE weft::train weft::distributed)
