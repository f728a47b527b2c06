# PyTorch's wheels hold NVIDIA's headers, so the tests' Python environment serves where there is no toolkit.
find_package(Python REQUIRED COMPONENTS Interpreter)
find_path(WEFT_CUDA_HEADERS crt/host_defines.h REQUIRED
  HINTS ${Python_SITELIB}/triton/backends/nvidia/include /usr/local/cuda/include)
find_path(WEFT_NCCL_HEADERS nccl.h REQUIRED HINTS ${Python_SITELIB}/nvidia/nccl/include)
find_path(WEFT_MPI_HEADERS mpi.h REQUIRED PATH_SUFFIXES openmpi)

# Writes a MATCHES line for each entry point that the header declares, so that none can be forgotten.
function(list_entries struct header)
  set(path ${PROJECT_SOURCE_DIR}/${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(REGEX MATCHALL "[a-z_]+ =[ \n]+\"[A-Za-z0-9_]+\"" entries "${text}")
  if(NOT entries)
    message(FATAL_ERROR "${header} declares no entry point in the form that this check reads.")
  endif()
  list(TRANSFORM entries REPLACE "(.+) =[ \n]+\"(.+)\"" "MATCHES(${struct}::\\1, \\2)\n")
  list(JOIN entries "" lines)
  file(CONFIGURE OUTPUT ${struct}.inc CONTENT "${lines}")
endfunction()

list_entries(Driver jit/cuda/runtime/driver.h)
list_entries(Nccl distributed/collectives/nccl_api.h)
list_entries(Mpi distributed/launch/mpi_api.h)

add_library(weft_interfaces OBJECT check.cc)
weft_expose_headers(weft_interfaces)
weft_warnings(weft_interfaces)
target_compile_definitions(weft_interfaces PRIVATE OMPI_SKIP_MPICXX)
target_include_directories(weft_interfaces SYSTEM PRIVATE
  ${CMAKE_CURRENT_BINARY_DIR} ${WEFT_CUDA_HEADERS} ${WEFT_NCCL_HEADERS} ${WEFT_MPI_HEADERS})
target_link_libraries(weft_interfaces PRIVATE absl::strings)
