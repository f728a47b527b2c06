#include "weft/tests/jit/cuda/offline_device.h"

#include <gtest/gtest.h>

#include "weft/jit/cuda/runtime/nvrtc.h"
#include "weft/jit/runtime/host_runtime.h"

namespace weft::test {
namespace {

class OfflineRuntime final : public jit::HostRuntime {
 public:
  explicit OfflineRuntime(int generation)
      : HostRuntime({.kind = DeviceKind::cuda,
                     .id = cuda_target(generation).architecture,
                     .name = "offline GPU",
                     .target = cuda_target(generation).architecture,
                     .processors = generation == 90 ? 132 : 108,
                     .cuda_generation = generation}),
        target_(cuda_target(generation)) {}

  std::unique_ptr<jit::Executable> compile(const ir::Kernel& kernel) override {
    const jit::cuda::Cubin cubin = compile_program(generate(kernel, target_), target_, jit::Dump(kernel));
    EXPECT_GT(cubin.registers(), 0) << "the assembler's report is missing: " << cubin.log;
    EXPECT_EQ(cubin.spilled_bytes(), 0) << kernel.name << " spills on " << target_.architecture;
    EXPECT_FALSE(cubin.serializes_wgmma()) << cubin.log;
    return jit::cpu_runtime().compile(kernel);
  }

 private:
  jit::cuda::Target target_;
};

}  // namespace

jit::cuda::Target cuda_target(int generation) {
  return jit::cuda::Target::named(generation == 90 ? "sm_90a" : "sm_80");
}

Device offline_cuda_device(int generation) {
  static auto& hopper = *new OfflineRuntime(90);
  static auto& ampere = *new OfflineRuntime(80);
  return Device(generation == 90 ? hopper : ampere);
}

}  // namespace weft::test
