#pragma once

#include <memory>
#include <span>
#include <string>

#include "weft/jit/runtime/call.h"
#include "weft/jit/runtime/launch_bound.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit {

struct CompiledKernel {
  std::string name;
  LaunchBound bound;
  std::unique_ptr<Executable> executable;
};

/// The in-memory cache of compiled kernels. It traces on a miss, and compiles if the IR is new.
/// Threads compile different kernels side by side. The result lives as long as the process.
const CompiledKernel& find_or_compile(const KernelKey& key, Runtime& runtime,
                                      std::span<const ir::Parameter> parameters, DType index_type);

}  // namespace weft::jit
