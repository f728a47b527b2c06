#pragma once

#include <memory>

#include "weft/jit/cuda/runtime/driver.h"
#include "weft/jit/cuda/target.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit::cuda {

/// Compiles a traced kernel and loads it into `context`, on a GPU of `multiprocessors`.
std::unique_ptr<Executable> load_executable(const ir::Kernel& kernel, const Target& target, Context context,
                                            int multiprocessors);

}  // namespace weft::jit::cuda
