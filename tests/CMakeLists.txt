find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(weft_tests ${sources})
weft_expose_headers(weft_tests)
weft_warnings(weft_tests)
# The tests' own code is rarely hot, and GoogleTest's templates are slow to optimize.
target_compile_options(weft_tests PRIVATE -O1)
set_source_files_properties(support/files.cc PROPERTIES
  COMPILE_DEFINITIONS WEFT_SOURCE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_include_directories(weft_tests SYSTEM PRIVATE ${WEFT_DLPACK_INCLUDE})
target_link_libraries(weft_tests PRIVATE GTest::gmock_main absl::strings absl::str_format Threads::Threads)
foreach(library IN ITEMS train optim nn ops jit dsl)
  if(TARGET weft::${library})
    target_link_libraries(weft_tests PRIVATE weft::${library})
  endif()
endforeach()

# One shard for each back end, so that no two compile the same kernel, and one for all other tests.
set(taken "")
foreach(backend IN ITEMS sm_90a sm_80 interpreter cpu)
  add_test(NAME ${backend} COMMAND weft_tests --gtest_brief=1 --gtest_filter=*/${backend})
  list(APPEND taken */${backend})
endforeach()
add_test(NAME gpu COMMAND weft_tests --gtest_brief=1 --gtest_filter=*/cuda:*/cuda_portable)
set_tests_properties(gpu PROPERTIES SKIP_REGULAR_EXPRESSION "Skipped\nno GPU")
list(JOIN taken ":" taken)
add_test(NAME others COMMAND weft_tests --gtest_brief=1 --gtest_filter=-${taken}:*/cuda:*/cuda_portable)
