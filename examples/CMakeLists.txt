# Each example is a program that throws if its result is wrong, and so also a test.
set(train_model_arguments ${PROJECT_SOURCE_DIR}/README.md ${CMAKE_CURRENT_BINARY_DIR}/model)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE weft::train)
  # The kernels are compiled at run time.
  target_compile_options(example_${name} PRIVATE -O0)
  weft_warnings(example_${name})
  if(WEFT_BUILD_TESTS)
    add_test(NAME example_${name} COMMAND example_${name} ${${name}_arguments})
  endif()
endforeach()

if(WEFT_BUILD_TESTS)
  add_test(NAME example_own_objective_mpi
           COMMAND ${PROJECT_SOURCE_DIR}/tests/distributed/own_objective $<TARGET_FILE:example_own_objective>)
endif()
