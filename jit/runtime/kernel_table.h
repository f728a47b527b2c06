#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/jit/runtime/call.h"
#include "weft/jit/runtime/launch_bound.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit {

struct CompiledKernel {
  std::string name;
  LaunchBound bound;
  std::unique_ptr<Executable> executable;
  /// Whether it has a `print` or a `check`, so that a launch waits for it.
  bool has_messages = false;

  /// A launch that the open profiles time.
  void launch_and_log(std::span<const Argument> arguments, int64_t bound_value, Device device, Queue& queue,
                      const std::string& shapes) const;
  [[nodiscard]] KernelInfo info() const { return {name, executable->resources()}; }
};

enum class OnMiss : uint8_t { compile, stop };

/// What OnMiss::stop throws. It is no Error, so that an operator's handlers let it pass.
struct MissingKernel {
  ir::Kernel traced;
  Runtime* runtime;
};

/// The in-memory cache of compiled kernels. It traces on a miss, and compiles if the IR is new.
/// Threads compile different kernels side by side. The result lives as long as the process.
const CompiledKernel& find_or_compile(const KernelKey& key, Runtime& runtime,
                                      std::span<const ir::Parameter> parameters, DType index_type,
                                      OnMiss on_miss);
const CompiledKernel& find_or_compile(const ir::Kernel& traced, Runtime& runtime);

/// All that the cache holds for `runtime`, by name.
std::vector<const CompiledKernel*> kernels_of(const Runtime& runtime);

}  // namespace weft::jit
