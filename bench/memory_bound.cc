// The memory-bound operators at moe-1.3b's shapes. Each reports the bytes that it must move in a second,
// and `of_copy`, its speed over that of a device copy that moves as many.
#include <benchmark/benchmark.h>

#include <cmath>
#include <functional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "weft/bench/gpu_timing.h"
#include "weft/jit/cuda/runtime/queue.h"
#include "weft/jit/runtime/stream.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/loss/cross_entropy.h"
#include "weft/ops/moe/dispatch.h"
#include "weft/ops/moe/route.h"
#include "weft/ops/norm/rms_norm.h"
#include "weft/ops/optimizer/adam.h"
#include "weft/ops/optimizer/gradient_norm.h"
#include "weft/ops/rope/rope.h"

namespace weft::bench {
namespace {

constexpr int64_t kTokens = 16384;
constexpr int64_t kContext = 2048;
constexpr int64_t kHidden = 1024;
constexpr int64_t kVocabulary = 49152;
constexpr int64_t kExperts = 32;
constexpr int64_t kHeadSize = 64;
constexpr ops::RouteOptions kRoute{.top_k = 8, .renormalize = true};
constexpr float kEpsilon = 1e-6F;

/// Makes the same inputs for every device.
class Inputs {
 public:
  explicit Inputs(Device device) : device_(device) {}

  [[nodiscard]] Tensor zeros(const Shape& shape, DType dtype = f32) const {
    return Tensor::zeros(shape, dtype, device_);
  }

  Tensor normal(const Shape& shape, DType dtype = bf16) {
    const Tensor values = Tensor::empty(shape, dtype, Device::cpu());
    ops::fill_normal(values, {.seed = random_()});
    return values.to(device_);
  }

  /// Uniform below `end`, but for a share of them that are 0.
  Tensor ids(const Shape& shape, int64_t end, double share_of_zeros = 0) {
    std::uniform_int_distribution<int64_t> uniform(0, end - 1);
    std::bernoulli_distribution is_zero(share_of_zeros);
    std::vector<int64_t> values(element_count(shape));
    for (int64_t& value : values) value = is_zero(random_) ? 0 : uniform(random_);
    return Tensor::from_integers(values, shape, i32, device_);
  }

  /// 0, step, 2·step, ..., modulo `period`.
  [[nodiscard]] Tensor steps(int64_t count, int64_t step, int64_t period = INT32_MAX) const {
    std::vector<int64_t> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = i * step % period;
    return Tensor::from_integers(values, {count}, i32, device_);
  }

  [[nodiscard]] ops::Rotation rotation() const {
    return {ops::rope_table(ops::rope_frequencies(kHeadSize, 1e4), kContext, device_),
            steps(kTokens, 1, kContext)};
  }

  /// The query heads of a fused projection.
  Tensor queries() { return normal({kTokens, 32, kHeadSize}).slice(1, 0, 16); }

  [[nodiscard]] Device device() const { return device_; }

 private:
  Device device_;
  std::mt19937 random_{1};
};

struct Work {
  size_t bytes;
  /// Gives a result to check.
  std::function<Tensor()> run;
};

Work rms_norm(Inputs& in, int64_t width) {
  const Tensor x = in.normal({kTokens, width});
  const Tensor residual = in.normal(x.shape());
  const Tensor weight = in.normal({width});
  return {4 * x.bytes(), [=] { return ops::rms_norm(x, weight, kEpsilon, residual).out; }};
}

Work rms_norm_backward(Inputs& in, int64_t width) {
  const Tensor x = in.normal({kTokens, width});
  const Tensor dout = in.normal(x.shape());
  const Tensor dsum = in.normal(x.shape());
  const Tensor weight = in.normal({width});
  const Tensor dweight = in.zeros({width});
  return {4 * x.bytes(), [=] { return ops::rms_norm_backward(dout, x, weight, kEpsilon, {dweight}, dsum); }};
}

Work rope(Inputs& in) {
  const Tensor q = in.queries();
  return {2 * q.bytes(), [=, rotation = in.rotation()] { return ops::rope(q, rotation); }};
}

Work norm_rope(Inputs& in) {
  const Tensor q = in.queries();
  const Tensor weight = in.normal({kHeadSize});
  return {2 * q.bytes(),
          [=, rotation = in.rotation()] { return ops::norm_rope(q, weight, kEpsilon, rotation); }};
}

Work norm_rope_backward(Inputs& in) {
  const Tensor q = in.queries();
  const Tensor dq = in.queries();
  const Tensor dout = in.normal(q.shape());
  const Tensor weight = in.normal({kHeadSize});
  const Tensor dweight = in.zeros({kHeadSize});
  return {3 * q.bytes(), [=, rotation = in.rotation()] {
            ops::norm_rope_backward(dout, q, weight, kEpsilon, rotation, dq, {dweight});
            return Tensor(dq);
          }};
}

Work route(Inputs& in) {
  const Tensor logits = in.normal({kTokens, kExperts});
  return {logits.bytes() + kTokens * kRoute.top_k * 8,
          [=] { return ops::route_for_training(logits, kRoute).weights; }};
}

Work balance_and_route_backward(Inputs& in) {
  const Tensor logits = in.normal({kTokens, kExperts});
  const Tensor ids = ops::route(logits, kRoute).ids;
  const Tensor dweights = in.normal(ids.shape(), f32);
  const Tensor boundaries = in.steps(kTokens / kContext + 1, kContext);
  const Tensor scale = in.normal({}, f32);
  return {3 * (logits.bytes() + ids.bytes()), [=] {
            return ops::selected_router_backward(
                dweights, logits, ids, kRoute.weighting(),
                {boundaries, ops::balance_loss(logits, ids, boundaries).slopes, scale});
          }};
}

Work plan_dispatch(Inputs& in) {
  const Tensor ids = in.ids({kTokens, kRoute.top_k}, kExperts);
  return {5 * ids.bytes(), [=] { return ops::plan_dispatch(ids, kExperts).token_rows; }};
}

Work combine(Inputs& in, int64_t width) {
  const Tensor weights = in.normal({kTokens, kRoute.top_k}, f32);
  const Tensor y = in.normal({weights.elements(), width});
  const ops::DispatchPlan plan = ops::plan_dispatch(in.ids(weights.shape(), kExperts), kExperts);
  return {y.bytes() + y.bytes() / kRoute.top_k, [=] { return ops::combine(y, plan, weights); }};
}

Work embedding(Inputs& in) {
  const Tensor table = in.normal({kVocabulary, kHidden});
  const Tensor ids = in.ids({kTokens}, kVocabulary);
  return {2 * kTokens * kHidden * size_of(bf16), [=] { return ops::embedding(table, ids); }};
}

/// Accumulates, as with a tied head.
Work embedding_backward(Inputs& in, double share_of_one_id) {
  const Tensor dout = in.normal({kTokens, kHidden});
  const Tensor dtable = in.zeros({kVocabulary, kHidden});
  const Tensor ids = in.ids({kTokens}, kVocabulary, share_of_one_id);
  const std::vector<int64_t> values = ids.to_integers();
  const size_t used_rows = std::set(values.begin(), values.end()).size();
  return {dout.bytes() + 2 * used_rows * kHidden * size_of(f32), [=] {
            ops::embedding_backward(dout, ids, {.tensor = dtable, .accumulate = true});
            return Tensor(dtable);
          }};
}

/// One chunk of the head's logits.
Work cross_entropy(Inputs& in) {
  const Tensor logits = in.normal({4096, kVocabulary});
  const Tensor labels = in.ids({logits.size(0)}, kVocabulary);
  const Tensor scale = in.normal({}, f32);
  const Tensor costs = in.zeros(labels.shape());
  return {2 * logits.bytes(), [=] {
            ops::cross_entropy_in_place(logits, labels, scale, costs);
            return logits.slice(0, 0, 64);
          }};
}

/// One layer's gate and up projections.
const Shape kParameter{kExperts, 1024, kHidden};

Work gradient_norm(Inputs& in) {
  const Tensor gradient = in.normal(kParameter, f32);
  return {gradient.bytes(), [=] { return ops::sum_of_squares({&gradient, 1}); }};
}

Work adamw(Inputs& in) {
  const Tensor parameter = in.normal(kParameter);
  const Tensor gradient = in.normal(kParameter, f32);
  const ops::Weights weights{ops::cast(parameter, f32), parameter};
  const ops::AdamMoments moments{in.zeros(kParameter), in.zeros(kParameter)};
  const ops::GradientClip clip = ops::gradient_clip(ops::sum_of_squares({&gradient, 1}), 1);
  return {7 * gradient.bytes() + parameter.bytes(), [=] {
            const ops::AdamUpdate update{weights, {gradient, 1, clip.factor, clip.skip}, moments, 0.1};
            ops::adam_update({&update, 1}, {.weight_decay = 1e-4F});
            return Tensor(parameter);
          }};
}

/// Whether the two differ by no more than bf16's rounding, in the root mean square.
bool agree(const Tensor& result, const Tensor& expected) {
  const std::vector<float> got = result.to_floats();
  const std::vector<float> wanted = expected.to_floats();
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    errors += std::pow(double{got[i]} - wanted[i], 2);
    squares += std::pow(double{wanted[i]}, 2);
  }
  return std::sqrt(errors / squares) < 0x1p-8;
}

/// The time of the driver's own copy, when it reads and writes `bytes` in all.
double copy_seconds(Device device, size_t bytes) {
  const jit::cuda::Entry<void*, const void*, size_t, jit::cuda::StreamHandle> copy = "cuMemcpyDtoDAsync_v2";
  const auto& queue = dynamic_cast<jit::cuda::CudaQueue&>(Stream::current(device).queue());
  const Tensor from = random_tensor({static_cast<int64_t>(bytes / 2 / size_of(f32))}, f32, device);
  const Tensor to = Tensor::empty(from.shape(), f32, device);
  return median_seconds(device, [&] { copy(to.data(), from.data(), from.bytes(), queue.enter()); });
}

void time_work(benchmark::State& state, const std::function<Work(Inputs&)>& prepare) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  Inputs on_gpu(*device);
  Inputs on_cpu(Device::cpu());
  const Work work = prepare(on_gpu);
  if (!agree(work.run(), prepare(on_cpu).run())) return state.SkipWithError("the result is not the CPU's");
  const double seconds = time_on_gpu(state, *device, work.run);
  state.SetBytesProcessed(static_cast<int64_t>(work.bytes));
  state.counters["of_copy"] = copy_seconds(*device, work.bytes) / seconds;
  print_profile(work.run);
}

[[maybe_unused]] const bool kMemoryBoundRegistered = [] {
  const auto add = [](const std::string& name, auto prepare, auto... arguments) {
    const auto bound = [=](Inputs& inputs) { return prepare(inputs, arguments...); };
    benchmark::RegisterBenchmark(("gpu_memory/" + name).c_str(), time_work, bound)->Apply(timed_once);
  };
  for (const int64_t width : {kHidden, 2 * kHidden}) {
    add("rms_norm/" + std::to_string(width), rms_norm, width);
    add("rms_norm_backward/" + std::to_string(width), rms_norm_backward, width);
    add("combine/" + std::to_string(width), combine, width);
  }
  add("rope", rope);
  add("norm_rope", norm_rope);
  add("norm_rope_backward", norm_rope_backward);
  add("route", route);
  add("balance_and_route_backward", balance_and_route_backward);
  add("plan_dispatch", plan_dispatch);
  add("embedding", embedding);
  add("embedding_backward/uniform", embedding_backward, 0.0);
  add("embedding_backward/one_id_a_fifth", embedding_backward, 0.2);
  add("cross_entropy", cross_entropy);
  add("gradient_norm", gradient_norm);
  add("adamw", adamw);
  return true;
}();

}  // namespace
}  // namespace weft::bench
