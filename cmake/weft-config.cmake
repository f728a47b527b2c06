# Defines weft::dsl, weft::jit, weft::ops, weft::nn, weft::optim, weft::distributed and weft::train. Each
# brings those before it.

include(CMakeFindDependencyMacro)
find_dependency(absl)
find_dependency(Threads)

include(${CMAKE_CURRENT_LIST_DIR}/weft-targets.cmake)
