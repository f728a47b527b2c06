# A project outside Weft. With WEFT_GIT_URL it fetches Weft, and otherwise it finds an installed one.
cmake_minimum_required(VERSION 3.25)
project(outsider LANGUAGES CXX)

if(WEFT_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(weft GIT_REPOSITORY ${WEFT_GIT_URL} GIT_TAG ${WEFT_GIT_TAG})
  FetchContent_MakeAvailable(weft)
else()
  find_package(weft 0.1 REQUIRED)
endif()

add_executable(first_program ../../docs/samples/first_program.cc)
target_link_libraries(first_program PRIVATE weft::jit)

add_executable(moe_activation ../../examples/moe_activation.cc)
target_link_libraries(moe_activation PRIVATE weft::train)

add_executable(sharded_training ../../examples/sharded_training.cc)
target_link_libraries(sharded_training PRIVATE weft::distributed)
