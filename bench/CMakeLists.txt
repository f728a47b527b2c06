find_package(benchmark REQUIRED)
find_library(WEFT_OPENBLAS openblas REQUIRED)
find_path(WEFT_OPENBLAS_INCLUDE cblas.h PATH_SUFFIXES openblas REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(weft_bench ${sources})
weft_expose_headers(weft_bench)
weft_warnings(weft_bench)
target_include_directories(weft_bench SYSTEM PRIVATE ${WEFT_OPENBLAS_INCLUDE})
target_link_libraries(weft_bench PRIVATE
  weft::train benchmark::benchmark_main absl::strings absl::str_format ${WEFT_OPENBLAS} ${CMAKE_DL_LIBS})
