cmake_minimum_required(VERSION 3.25)
project(weft VERSION 0.1.0 LANGUAGES C CXX)

option(WEFT_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_INSTALL "Add the rules for cmake --install and CPack" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_BUILD_BENCHMARKS "Build the benchmarks" OFF)
option(WEFT_BUILD_FUZZER "Build weft_fuzz, which needs Clang and the tests" OFF)
option(WEFT_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
option(WEFT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

include(cmake/targets.cmake)

find_package(absl REQUIRED)
find_package(Threads REQUIRED)

add_subdirectory(dsl)
add_subdirectory(jit)
add_subdirectory(ops)
add_subdirectory(nn)
add_subdirectory(optim)
add_subdirectory(distributed)
add_subdirectory(train)

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  if(WEFT_BUILD_FUZZER)
    add_subdirectory(tests/fuzz)
  endif()
endif()

if(WEFT_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(docs/samples)
endif()

if(WEFT_BUILD_BENCHMARKS)
  add_subdirectory(bench)
endif()

if(WEFT_INSTALL)
  include(cmake/install.cmake)
endif()
