weft_library(jit)
target_link_libraries(weft_jit PUBLIC weft::dsl PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

find_library(WEFT_XXHASH xxhash REQUIRED)
target_link_libraries(weft_jit PRIVATE ${WEFT_XXHASH})
set_source_files_properties(cache/disk_cache.cc PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")

find_path(WEFT_DLPACK_INCLUDE dlpack/dlpack.h REQUIRED)
target_include_directories(weft_jit SYSTEM PRIVATE ${WEFT_DLPACK_INCLUDE})

# LLVM's C interface is all that is used, so its CMake package, which needs much more installed, is not.
set(llvm_prefixes ${LLVM_ROOT} /usr/lib/llvm-19 /usr/lib64/llvm19)
find_path(WEFT_LLVM_INCLUDE llvm-c/LLJIT.h HINTS ${llvm_prefixes} PATH_SUFFIXES include REQUIRED)
find_library(WEFT_LLVM NAMES LLVM-19 HINTS ${llvm_prefixes} PATH_SUFFIXES lib lib64 REQUIRED)
target_include_directories(weft_jit SYSTEM PRIVATE ${WEFT_LLVM_INCLUDE})
target_link_libraries(weft_jit PRIVATE ${WEFT_LLVM})
