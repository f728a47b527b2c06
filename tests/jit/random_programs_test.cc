// Compares the back ends with the interpreter on random programs. WEFT_RANDOM_SEEDS=FIRST:COUNT runs those
// seeds, on all cores, in place of the usual few.
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <atomic>
#include <deque>
#include <iostream>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "weft/dsl/verifier.h"
#include "weft/jit/compare.h"
#include "weft/jit/cpu/cpu_runtime.h"
#include "weft/jit/cpu/llvm.h"
#include "weft/jit/cuda/runtime/nvrtc.h"
#include "weft/jit/passes/optimize.h"
#include "weft/jit/runtime/environment.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/jit/cuda/offline_device.h"
#include "weft/tests/jit/random_author.h"
#include "weft/tests/support/backends.h"

namespace weft::test {
namespace {

using namespace dsl;

constexpr int64_t kInstances = 5;

void random_program(In first, In second, InOut state, Out totals, Out results, Scalar /*unused*/,
                    uint32_t seed) {
  Dice dice(~seed);
  const Schedule schedule{dice.pick({1, 2, 4, 4, 4, 8, 8, 16}), dice.one_in(3), dice.one_in(8),
                          dice.one_in(4), dice.one_in(2)};
  for (Scalar i : grid(kInstances).scheduled(schedule))
    RandomAuthor(seed, {{first, second}, state[i], totals, results[i]}, i, schedule.warps).write();
}

/// Small numbers, and a view of them that may be transposed, padded, misaligned or have gaps.
struct Strided {
  Tensor memory;
  Tensor view;

  Strided(Shape shape, DType dtype, Dice& dice, Device device) {
    const bool transposed = dice.one_in(4);
    if (transposed) std::swap(shape.end()[-2], shape.back());
    const int64_t width = shape.back();
    const int64_t margin = dice.pick({0, 0, 0, 16, 1});
    shape.back() += margin;
    shape.push_back(dice.one_in(8) ? 2 : 1);
    const int64_t least = dtype == boolean || dtype == u8 || dtype == u16 || dtype == u32 ? 0 : -9;
    memory = whole_numbers(shape, least, dtype == boolean ? 1 : 9, dice.below(1000)).to(device, dtype);
    view = memory.select(-1, 0).slice(-1, margin, margin + width);
    if (transposed) view = view.transposed();
  }
};

/// All the memory that the program may write, and what lies between.
std::vector<Tensor> run(uint32_t seed, Device device) {
  Dice dice(seed * 31 + 7);
  const auto strided = [&](Shape shape, DType dtype) {
    for (int d = 0; d < 2; ++d)
      shape.push_back(dice.one_in(2) ? dice.pick({32, 48, 80}) : 5 + dice.below(66));
    return Strided(shape, dtype, dice, device);
  };
  const DType type = dice.one_in(3) ? dice.pick({f16, bf16}) : dice.dtype();
  const Tensor first = strided({3}, type).view;
  const Tensor second = strided({3}, dice.one_in(2) ? type : dice.dtype()).view;
  const Strided state = strided({kInstances, 3}, dice.dtype());
  const Strided totals = strided({3}, dice.pick({i32, u32, i64, f32}));
  const Strided results({kInstances, RandomAuthor::kVariables, RandomAuthor::kSide, RandomAuthor::kSide},
                        dice.pick({i32, i64, bf16, f32}), dice, device);
  // An argument this large makes all indices i64.
  const int64_t widening = dice.one_in(8) ? int64_t{1} << 40 : 0;
  launch(random_program, first, dice.one_in(8) ? second.slice(1, 0, 1).broadcast(second.shape()) : second,
         state.view, totals.view, results.view, widening, seed);
  return {state.memory, totals.memory, results.memory};
}

void expect_agreement(Device device, uint32_t first, uint32_t count) {
  const std::string asked = jit::environment("WEFT_RANDOM_SEEDS");
  const std::pair<std::string, std::string> parts = absl::StrSplit(asked, ':');
  ASSERT_TRUE(asked.empty() ||
              (absl::SimpleAtoi(parts.first, &first) && absl::SimpleAtoi(parts.second, &count)))
      << "WEFT_RANDOM_SEEDS needs FIRST:COUNT";
  std::atomic<uint32_t> next = first;
  std::atomic<uint32_t> agreed = 0;
  const auto take_seeds = [&] {
    for (uint32_t seed = next++; seed < first + count; seed = next++) {
      try {
        const std::vector<Tensor> got = run(seed, device);
        const std::vector<Tensor> expected = run(seed, Device::interpreter());
        for (size_t i = 0; i < got.size(); ++i)
          check_close("output " + std::to_string(i), got[i], expected[i], 0);
        ++agreed;
      } catch (const ResourceError& error) {
        EXPECT_TRUE(device.is_cuda()) << "seed " << seed << ": " << error.what();
        std::cout << "skipped seed " + std::to_string(seed) + ": " + error.what() + "\n";
      } catch (const std::exception& error) {
        ADD_FAILURE() << "seed " << seed << ": " << error.what();
      }
    }
  };
  std::vector<std::jthread> others(asked.empty() ? 0 : Device::cpu().info().processors - 1);
  for (std::jthread& thread : others) thread = std::jthread(take_seeds);
  take_seeds();
  others.clear();
  EXPECT_GE(agreed, count - count / 4) << "too many do not fit";
  if (!asked.empty()) std::cout << agreed << " of " << count << " programs fit and agree\n";
}

/// Interprets what `rewrite` makes of each kernel.
Device interpreter_of(DeviceKind kind, std::function<ir::Kernel(const ir::Kernel&)> rewrite) {
  struct Rewriting final : jit::HostRuntime {
    Rewriting(DeviceKind kind, decltype(rewrite) rewrite)
        : HostRuntime({.kind = kind}), rewrite(std::move(rewrite)) {}
    std::unique_ptr<jit::Executable> compile(const ir::Kernel& kernel) override {
      return jit::interpreter_runtime().compile(rewrite(kernel));
    }
    std::function<ir::Kernel(const ir::Kernel&)> rewrite;
  };
  // Never destroyed, since compiled kernels are kept by their runtime's address.
  static auto& runtimes = *new std::deque<Rewriting>;
  return Device(runtimes.emplace_back(kind, std::move(rewrite)));
}

ir::Kernel after_passes(const ir::Kernel& kernel) {
  ir::Kernel result = jit::optimize(kernel);
  ir::verify(result);
  return result;
}

TEST_P(EveryBackend, RandomProgramsAgreeWithTheInterpreter) {
  if (GetParam() == Backend::interpreter)
    return expect_agreement(interpreter_of(DeviceKind::interpreter, after_passes), 100, 40);
  if (GetParam() != Backend::sm_90a && GetParam() != Backend::sm_80) return expect_agreement(device(), 0, 10);
  // Unlike an operator's kernel, a random one may spill.
  const auto compiled = [target = cuda_target(device().info().cuda_generation)](const ir::Kernel& kernel) {
    compile_program(generate(kernel, target), target, jit::Dump(kernel));
    return kernel;
  };
  expect_agreement(interpreter_of(DeviceKind::cuda, compiled), 0, 2);
}

TEST(RandomPrograms, BecomeCudaSourceWithNoInternalError) {
  const auto generated = [](const ir::Kernel& kernel) {
    for (const int generation : {90, 80}) generate(kernel, cuda_target(generation));
    return kernel;
  };
  expect_agreement(interpreter_of(DeviceKind::cuda, generated), 200, 20);
}

TEST(RandomPrograms, UseEveryOperationAndAtomicUpdate) {
  std::set<std::string> missing;
  for (const ir::OpInfo& info : ir::kOpTable) missing.insert(info.name);
  // Back ends and `print` make the first four, and the others give no whole numbers.
  for (const char* name :
       {"send", "receive", "fetch", "reserve", "rsqrt", "reciprocal", "exp", "log2", "sin", "cos"})
    missing.erase(name);
  std::set<ir::Update> updates;
  const auto note = [&](const ir::Kernel& kernel) {
    ir::walk(kernel.body, [&](const ir::Op& op) {
      missing.erase(ir::info(op.kind).name);
      if (op.kind == ir::OpKind::atomic && !op.results.empty()) updates.insert(op.update());
    });
    return kernel;
  };
  const Device device = interpreter_of(DeviceKind::interpreter, note);
  for (uint32_t seed = 0; seed < 60; ++seed) run(seed, device);
  EXPECT_EQ(missing, std::set<std::string>());
  EXPECT_EQ(updates.size(), 8);
}

TEST(RandomPrograms, RunWithTheLoopShapesOfEveryVectorUnit) {
  const jit::cpu::Target host = jit::cpu::host_target();
  // The first is the architecture's baseline. The others are shaped for NEON, AVX2 and AVX-512.
  const std::vector<jit::cpu::Target> targets{{"generic", "", 16, 16},
                                              {host.processor, host.features, 16, 32},
                                              {host.processor, host.features, 32, 16},
                                              {host.processor, host.features, 64, 32}};
  static auto& runtimes = *new std::deque<jit::cpu::CpuRuntime>;
  uint32_t seed = 200;
  for (const jit::cpu::Target& target : targets)
    expect_agreement(Device(runtimes.emplace_back(target, 3)), seed += 1000, 3);
}

}  // namespace
}  // namespace weft::test
