# Stand-ins for the libraries that Weft opens at run time. tests/distributed/launchers uses them.

# Each function of the driver succeeds and does nothing, unless cuda.cc defines it.
set(driver_header ${PROJECT_SOURCE_DIR}/jit/cuda/runtime/driver.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${driver_header})
file(READ ${driver_header} declarations)
string(REGEX MATCHALL "\"cu[A-Z][A-Za-z0-9_]+\"" functions "${declarations}")
list(TRANSFORM functions REPLACE "\"(.+)\"" "extern \"C\" [[gnu::weak]] int \\1() { return 0<semicolon> }\n")
list(JOIN functions "" source)
string(REPLACE <semicolon> ";" source "${source}")
file(CONFIGURE OUTPUT cuda_defaults.cc CONTENT "${source}")

foreach(name IN ITEMS cuda mpi nccl nvrtc)
  add_library(mock_${name} MODULE ${name}.cc)
  weft_warnings(mock_${name})
  add_dependencies(weft_tests mock_${name})
endforeach()
target_sources(mock_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/cuda_defaults.cc)
set_target_properties(mock_cuda PROPERTIES UNITY_BUILD OFF)
