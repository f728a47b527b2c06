find_package(GTest REQUIRED)

set(WEFT_TEST_FILES "." CACHE STRING "Build only the *_test.cc files whose paths match this regular expression")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cc)
set(tests ${sources})
list(FILTER sources EXCLUDE REGEX "_test\\.cc$|^fuzz/main\\.cc$|^interfaces/|^mocks/|^package/")
list(FILTER tests INCLUDE REGEX "_test\\.cc$")
list(FILTER tests INCLUDE REGEX "${WEFT_TEST_FILES}")
add_executable(weft_tests ${sources} ${tests})
weft_expose_headers(weft_tests)
weft_warnings(weft_tests)
weft_unite_folders(weft_tests)
# The tests' own code is rarely hot, and GoogleTest's templates are slow to optimize.
target_compile_options(weft_tests PRIVATE -O1)
set_source_files_properties(support/files.cc PROPERTIES
  COMPILE_DEFINITIONS WEFT_SOURCE_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_include_directories(weft_tests SYSTEM PRIVATE ${WEFT_DLPACK_INCLUDE})
target_link_libraries(weft_tests PRIVATE weft::train GTest::gmock_main absl::strings absl::str_format Threads::Threads)

add_subdirectory(mocks)
if(WEFT_CHECK_INTERFACES)
  add_subdirectory(interfaces)
endif()

if(WEFT_SANITIZE)
  # The tests that need only weft::jit.
  file(GLOB core CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} dsl/*.cc jit/*.cc jit/cpu/*.cc)
  list(REMOVE_ITEM core jit/tuner_test.cc)
  add_executable(weft_core_tests ${core} jit/cuda/offline_device.cc support/array.cc support/backends.cc
                                 support/files.cc support/matchers.cc support/tensors.cc)
  target_include_directories(weft_core_tests SYSTEM PRIVATE ${WEFT_DLPACK_INCLUDE})
  target_link_libraries(weft_core_tests PRIVATE weft::jit GTest::gmock_main absl::strings absl::str_format)
  weft_unite_folders(weft_core_tests)
endif()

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

# These start the program as real processes.
add_test(NAME mpi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/distributed/run $<TARGET_FILE:weft> $<TARGET_FILE:weft_tests>)
add_test(NAME launchers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/distributed/launchers $<TARGET_FILE:weft>
                                $<TARGET_FILE:weft_tests> $<TARGET_FILE_DIR:mock_cuda>)
add_test(NAME kills COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/train/kill_runs.py $<TARGET_FILE:weft>)
add_test(NAME kills_mpi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/train/kill_runs.py $<TARGET_FILE:weft> --ranks 2 --kills 2)

if(WEFT_BUILD_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python PROPERTIES
    ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python;WEFT_MOCKS=$<TARGET_FILE_DIR:mock_cuda>")
endif()
