#include "weft/nn/autograd/pass.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions.h"
#include "weft/nn/functions/lora.h"
#include "weft/ops/fp8/gemm.h"
#include "weft/ops/matmul/matmul.h"

namespace weft::nn {
namespace {

struct LinearOptions {
  Loras adapters;
  /// For the output and the input's gradient. The weight's gradient is never computed in FP8.
  bool fp8 = false;
  bool f32_output = false;
};

Variable linear_with(const Variable& x, const Variable& weight, const LinearOptions& options) {
  const Tensor& input = x.value();
  const Loras& adapters = options.adapters;
  ops::Check check("linear");
  check.floats("x", input, {ops::Check::kAny, ops::Check::kAny});
  check.tensor("weight", weight.value(), {ops::Check::kAny, input.size(1)}, input.dtype());
  check_adapters(check, adapters.values(), weight.value().shape());

  const auto multiply = [fp8 = options.fp8](const Tensor& a, const Tensor& b, const ops::LowRankTerms& with,
                                            const ops::Destination& to) {
    fp8 ? ops::matmul_in_fp8({a}, {b.transposed().unsqueeze(0)}, with, to) : ops::matmul_into(a, b, with, to);
  };
  const ops::LowRankTerms terms = ops::lora_forward({input}, adapters.values());
  const Tensor out = Tensor::empty({input.size(0), weight.value().size(0)},
                                   options.f32_output ? f32 : input.dtype(), input.device());
  multiply(input, weight.value().transposed(), terms, {out});
  if (!Tape::tracks(x, weight) && !(Tape::recording() && adapters.wanted())) return Variable(out);

  const Tensor saved = weight.gradient().wanted() || adapters.wanted() ? input : Tensor();
  return Tape::record(
      out, input.dtype(),
      [saved, weight, adapters, terms, multiply, x_gradient = x.gradient()](const Tensor& dout) {
        const ops::LoraBackward lora({dout}, adapters.values());
        if (adapters.wanted()) lora.weight_gradients({saved}, terms, adapters.destinations());
        if (const ops::Destination dx = x_gradient.destination(); dx.wanted()) {
          multiply(dout, weight.value(), lora.terms(), dx);
          lora.add_masked_terms(dx.tensor);
        }
        if (saved.defined()) ops::matmul_into(dout.transposed(), saved, weight.gradient().destination());
      });
}

}  // namespace

Variable linear(const Variable& x, const Variable& weight) { return linear_with(x, weight, {}); }

Variable linear_in_f32(const Variable& x, const Variable& weight) {
  return linear_with(x, weight, {.f32_output = true});
}

Variable adapted_linear(const Variable& x, const Variable& weight, const Loras& adapters) {
  return linear_with(x, weight, {.adapters = adapters, .fp8 = pass_is(Gemms::fp8)});
}

}  // namespace weft::nn
