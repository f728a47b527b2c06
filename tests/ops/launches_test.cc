// What the operators ask of a device, seen through one that runs nothing.
#include <gtest/gtest.h>

#include <memory>

#include "weft/jit/runtime/host_runtime.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/loss/cross_entropy.h"
#include "weft/ops/moe/fused_experts.h"
#include "weft/ops/moe/route.h"
#include "weft/ops/norm/rms_norm.h"
#include "weft/ops/rope/rope.h"

namespace weft::test {
namespace {

class IdleKernel final : public jit::Executable {
 public:
  void launch(std::span<const jit::Argument> /*arguments*/, int64_t /*bound*/,
              jit::Queue& /*queue*/) const override {}
};

class IdleQueue final : public jit::Queue {
 public:
  void upload(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  void download(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override { ++waits; }
  void fill(void* /*to*/, uint8_t /*byte*/, size_t /*bytes*/) override {}
  void synchronize() override { ++waits; }
  void wait_for(Queue& /*other*/) override {}
  std::function<jit::Interval()> time(const std::function<void()>& /*work*/) override { return {}; }

  int waits = 0;
};

class CountingRuntime final : public jit::HostRuntime {
 public:
  using HostRuntime::HostRuntime;

  jit::Queue& default_queue() override { return queue; }
  std::unique_ptr<jit::Executable> compile(const ir::Kernel& kernel) override {
    compiled.push_back(kernel.name);
    return std::make_unique<IdleKernel>();
  }

  IdleQueue queue;
  std::vector<std::string> compiled;
};

/// Calls each operator that a training step applies to its tokens.
void run_operators(Device device, int64_t tokens) {
  constexpr int64_t kWidth = 128;
  constexpr int64_t kExperts = 8;
  const auto values = [&](const Shape& shape) { return Tensor::empty(shape, bf16, device); };
  const auto gradient = [&](const Tensor& weight) {
    return ops::Destination{Tensor::empty(weight.shape(), f32, device)};
  };
  const Tensor ids = Tensor::empty({tokens}, i32, device);
  const Tensor one = Tensor::empty({}, f32, device);
  const Tensor table = values({512, kWidth});
  const Tensor x = ops::embedding(table, ids);
  ops::embedding_backward(x, ids, gradient(table));
  ops::head_cross_entropy_with_gradients(x, table, ids, one, gradient(table));

  const Tensor gain = values({kWidth});
  ops::rms_norm_backward(x, ops::rms_norm(x, gain, 1, x).sum, gain, 1, gradient(gain), x);

  const Shape heads{tokens, 1, kWidth};
  const ops::PackedLayout layout({0, tokens / 3, tokens}, device);
  const ops::Rotation rotation{Tensor::empty({tokens, 2, kWidth / 2}, f32, device), layout.positions()};
  const Tensor q = ops::norm_rope(values(heads), gain, 1, rotation);
  ops::norm_rope_backward(q, q, gain, 1, rotation, values(heads), gradient(gain));
  ops::attention_backward(q, {q, q, q}, ops::attention({q, q, q}, layout), layout,
                          {values(heads), values(heads), values(heads)});

  const Tensor logits = values({tokens, kExperts});
  const ops::Routing routing = ops::route_for_training(logits, {.top_k = 2});
  const Tensor rows = Tensor::empty({3}, i32, device);
  const ops::Balance balance = ops::balance_loss(logits, routing.ids, rows);
  ops::router_z_loss(logits, rows);
  ops::add_expert_loads(routing.ids, rows, Tensor::empty({kExperts}, i64, device));
  ops::selected_router_backward(routing.weights, logits, routing.ids, {}, {rows, balance.slopes, one, one});
  const ops::DispatchPlan plan = ops::plan_dispatch(routing.ids, kExperts);
  const ops::ExpertWeights experts{values({kExperts, 128, kWidth}), values({kExperts, kWidth, 64})};
  const Tensor kept = ops::fused_experts(x, experts, plan, routing.weights).preactivations;
  ops::fused_experts_backward(x, x, experts, plan, routing.weights, kept, gradient(experts.gate_up),
                              gradient(experts.down));
}

TEST(Operators, NeitherWaitNorCompileForEachTokenCount) {
  // Runtimes live as long as the process.
  static auto& gpu =
      *new CountingRuntime({.kind = DeviceKind::cuda, .processors = 132, .cuda_generation = 90});
  static auto& cpu = *new CountingRuntime({.kind = DeviceKind::cpu, .processors = 8, .vector_bytes = 32});
  for (CountingRuntime* runtime : {&gpu, &cpu}) {
    const Device device(*runtime);
    run_operators(device, 1024);
    const size_t kernels = runtime->compiled.size();
    for (int64_t tokens = 1025; tokens <= 2048; ++tokens) run_operators(device, tokens);
    // A count may or may not leave the tensors of one value a token aligned.
    EXPECT_LE(runtime->compiled.size(), 2 * kernels) << testing::PrintToString(runtime->compiled);
    EXPECT_EQ(runtime->queue.waits, 0);
  }
}

}  // namespace
}  // namespace weft::test
