# The extension weft_torch._native. The build folder's python/ can go on PYTHONPATH, and pip installs the
# components `python` and `headers`.

# operator.h needs only weft::jit, so the docs' sample compiles without Python.
weft_expose_headers(weft_jit)
if(NOT WEFT_BUILD_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(weft_python NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
# nanobind's own sources are not Weft's to lint, and are not written for one unit.
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD OFF)
weft_warnings(weft_python)
weft_unite_folders(weft_python)
# A file for weft_torch.load links to the extension, so it holds all of the three libraries.
target_link_libraries(weft_python PRIVATE weft::ops absl::strings)
set_target_properties(weft_python PROPERTIES
  LINK_LIBRARY_OVERRIDE "WHOLE_ARCHIVE,weft_ops,weft_jit,weft_dsl"
  CXX_VISIBILITY_PRESET default
  OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/weft_torch)

file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/weft_torch)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} weft_torch/*.py*)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/include ${CMAKE_CURRENT_BINARY_DIR}/weft_torch/include SYMBOLIC)

if(SKBUILD)
  # The wheel brings the libraries that a machine may lack. NVRTC and NCCL are in NVIDIA's wheels beside it,
  # for CUDA 13 or 12. Unlike RUNPATH, RPATH also serves the libraries' own dependencies.
  set(folders lib ../nvidia/cu13/lib ../nvidia/cuda_nvrtc/lib ../nvidia/nccl/lib)
  list(TRANSFORM folders PREPEND $ORIGIN/)
  foreach(target IN ITEMS weft weft_python)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "${folders}")
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endforeach()
  install(TARGETS weft weft_python RUNTIME_DEPENDENCY_SET linked
          RUNTIME DESTINATION weft_torch COMPONENT python
          LIBRARY DESTINATION weft_torch COMPONENT python)
  install(RUNTIME_DEPENDENCY_SET linked DESTINATION weft_torch/lib COMPONENT python
          PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+)\\.so")
  install(FILES _weft_program.py DESTINATION . COMPONENT python)
  install(FILES operator.h DESTINATION weft_torch/include/weft/python COMPONENT python)
endif()
