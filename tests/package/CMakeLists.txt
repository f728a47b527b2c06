# A project outside Weft. With WEFT_GIT_URL it fetches Weft, and otherwise it finds an installed one.
cmake_minimum_required(VERSION 3.25)
project(outsider LANGUAGES CXX)

if(WEFT_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(weft GIT_REPOSITORY ${WEFT_GIT_URL} GIT_TAG ${WEFT_GIT_TAG})
  FetchContent_MakeAvailable(weft)
else()
  # As the first release's users wrote it, so it stays 0.1.
  find_package(weft 0.1 REQUIRED)
endif()

add_executable(first_program ../../docs/samples/first_program.cc)
target_link_libraries(first_program PRIVATE weft::jit)

file(GLOB programs released/*.cc)
foreach(program IN LISTS programs)
  cmake_path(GET program STEM LAST_ONLY release)
  add_executable(released_${release} ${program})
  target_link_libraries(released_${release} PRIVATE
    weft::train weft::distributed weft::optim weft::nn weft::ops weft::jit weft::dsl)
endforeach()

add_executable(sharded_training ../../examples/sharded_training.cc)
target_link_libraries(sharded_training PRIVATE weft::distributed)
