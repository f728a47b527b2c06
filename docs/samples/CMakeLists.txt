# The docs' code samples, with what they leave out. tests/check_samples.py holds the pages to these files.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(weft_samples OBJECT ${sources})
target_link_libraries(weft_samples PRIVATE weft::train)
target_compile_options(weft_samples PRIVATE -O0)
# A sample leaves its results unused, which a linter would not like.
set_target_properties(weft_samples PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
