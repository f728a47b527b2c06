# The rules for `cmake --install`, find_package(weft) and CPack.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# What is installed is promised for good, so each header is named. tests/package/run checks that they
# include only each other and the standard library, and that no released one is gone.
function(weft_install_headers folder)
  list(TRANSFORM ARGN REPLACE ".+" "${folder}/\\0.h" OUTPUT_VARIABLE headers)
  install(FILES ${headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/weft/${folder} COMPONENT headers)
endfunction()

weft_install_headers(dsl algorithm control debug dtype error functions gradient kernel list math random reduce schedule
                     shape tile view)
weft_install_headers(jit audit compare dlpack launch offline)
weft_install_headers(jit/runtime call device graph kernel_info kernel_report profile stream tensor)
weft_install_headers(jit/tune results tuner)
weft_install_headers(ops destination)
weft_install_headers(ops/attention attention packed_layout)
weft_install_headers(ops/delta delta_rule)
weft_install_headers(ops/elementwise arithmetic copy fill sum)
weft_install_headers(ops/embedding embedding)
weft_install_headers(ops/loss cross_entropy)
weft_install_headers(ops/matmul grouped matmul row_groups)
weft_install_headers(ops/moe activation balance dispatch dispatch_plan expert_rows fused_experts projection route
                     router_score router_weights swiglu swiglu_experts)
weft_install_headers(ops/norm rms_norm)
weft_install_headers(ops/optimizer gradient_norm operands)
weft_install_headers(ops/quant codec packed_experts packed_matmul packed_weights)
weft_install_headers(ops/rope rope)
weft_install_headers(nn adaptation attention backbone convert elementwise functions math module parameter placement
                     recompute record routing)
weft_install_headers(nn/autograd check_gradients differentiable tape variable)
weft_install_headers(nn/io json path safetensors)
weft_install_headers(nn/models config language_model pretrained weights)
weft_install_headers(optim adam clip master muon optimizer schedule state tensor_shard)
weft_install_headers(distributed checkpoint communicator error job losses mesh model_plan piece regions scope
                     sharded_model transport)
weft_install_headers(train dpo evaluate generate model_source objective trainer)
weft_install_headers(train/data batch corpus packing reader shuffled_batches)
weft_install_headers(train/text tokenizer)

foreach(name IN ITEMS dsl jit ops nn optim distributed train)
  # A static library hands on even its private dependencies, but these have nothing to link.
  get_target_property(links weft_${name} INTERFACE_LINK_LIBRARIES)
  list(FILTER links EXCLUDE REGEX "nlohmann_json|CLI11")
  set_target_properties(weft_${name} PROPERTIES EXPORT_NAME ${name} INTERFACE_LINK_LIBRARIES "${links}")
  install(TARGETS weft_${name} EXPORT weft INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()

# abseil may lie outside the loader's path.
set_target_properties(weft PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS weft)
install(FILES README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weft)
write_basic_package_version_file(weft-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT weft NAMESPACE weft:: FILE weft-targets.cmake DESTINATION ${package_folder})
configure_file(cmake/weft-config.cmake.in weft-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/weft-config.cmake ${PROJECT_BINARY_DIR}/weft-config-version.cmake
        DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Weft project")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Tile language, JIT compiler and Mixture-of-Experts training in C++")
  set(CPACK_PACKAGE_DESCRIPTION "The weft program, and the headers and static libraries for find_package(weft).")
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  # What a program that uses the static libraries links too.
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libabsl-dev, libpcre2-dev, libutf8proc-dev, libxxhash-dev, libzstd-dev, zlib1g-dev, libllvm19")
  include(CPack)
endif()
