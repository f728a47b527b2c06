#pragma once

#include <memory>

#include "weft/jit/cpu/target.h"
#include "weft/jit/cpu/thread_pool.h"
#include "weft/jit/runtime/host_runtime.h"

namespace weft::jit::cpu {

/// The CPU back end. `cpu_runtime()` is one for the host; tests make others, for other vector units.
class CpuRuntime final : public HostRuntime {
 public:
  CpuRuntime(const Target& target, int threads);

  std::unique_ptr<Executable> compile(const ir::Kernel& kernel) override;
  void set_threads(int count);

 private:
  Target target_;
  ThreadPool pool_;
};

}  // namespace weft::jit::cpu
