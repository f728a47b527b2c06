#include "weft/jit/runtime/host_runtime.h"

namespace weft::jit {
namespace {

class CpuRuntime final : public HostRuntime {
 public:
  CpuRuntime() : HostRuntime({.kind = DeviceKind::cpu, .id = "cpu", .name = "CPU", .target = "ir"}) {}

  std::unique_ptr<Executable> compile(const ir::Kernel& kernel) override {
    return interpreter_runtime().compile(kernel);
  }
};

}  // namespace

Runtime& cpu_runtime() {
  static Runtime& runtime = *new CpuRuntime;
  return runtime;
}

}  // namespace weft::jit
