weft_library(jit)
target_link_libraries(weft_jit PUBLIC weft::dsl PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

find_library(WEFT_XXHASH xxhash REQUIRED)
target_link_libraries(weft_jit PRIVATE ${WEFT_XXHASH})
set_source_files_properties(cache/disk_cache.cc PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

find_path(WEFT_DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)
target_include_directories(weft_jit SYSTEM PRIVATE ${WEFT_DLPACK_INCLUDE})

# LLVM is opened at run time, from the loader's path or else from here.
set(LLVM_ROOT /usr/lib/llvm-19 CACHE PATH "Where LLVM 19 is installed")
set_source_files_properties(cpu/llvm_api.cc PROPERTIES COMPILE_DEFINITIONS WEFT_LLVM_ROOT="${LLVM_ROOT}")
