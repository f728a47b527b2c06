weft_library(jit)
target_link_libraries(weft_jit PUBLIC weft::dsl PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

find_library(WEFT_XXHASH xxhash REQUIRED)
target_link_libraries(weft_jit PRIVATE ${WEFT_XXHASH})
set_source_files_properties(cache/disk_cache.cc PROPERTIES COMPILE_DEFINITIONS WEFT_VERSION="${PROJECT_VERSION}")
