#include "weft/nn/functions/lora.h"

#include <algorithm>

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions.h"
#include "weft/nn/functions/fp8_scope.h"
#include "weft/ops/fp8/gemm.h"
#include "weft/ops/matmul/matmul.h"

namespace weft::nn {

void Loras::add(const ops::Lora& adapter, const Gradient& da, const Gradient& db) {
  values_.push_back(adapter);
  gradients_.insert(gradients_.end(), {da, db});
}

bool Loras::wanted() const { return std::ranges::any_of(gradients_, &Gradient::wanted); }

std::vector<ops::LoraDestinations> Loras::destinations() const {
  std::vector<ops::LoraDestinations> all;
  if (!wanted()) return all;
  for (size_t i = 0; i < gradients_.size(); i += 2)
    all.push_back({gradients_[i].destination(), gradients_[i + 1].destination()});
  return all;
}

Variable adapted_linear(const Variable& x, const Variable& weight, const Loras& adapters) {
  const bool fp8 = Fp8Scope::is_enabled();
  if (adapters.values().empty() && !fp8) return linear(x, weight);
  const Tensor& input = x.value();
  ops::Check check("linear");
  check.floats("x", input, {ops::Check::kAny, ops::Check::kAny});
  check.tensor("weight", weight.value(), {ops::Check::kAny, input.size(1)}, input.dtype());
  check_adapters(check, adapters.values(), weight.value().shape());

  const auto multiply = [fp8](const Tensor& a, const Tensor& b, const ops::LowRankTerms& with,
                              const ops::Destination& to) {
    fp8 ? ops::matmul_in_fp8({a}, b.transposed(), with, to) : ops::matmul_into(a, b, with, to);
  };
  const ops::LowRankTerms terms = ops::lora_forward({input}, adapters.values());
  const Tensor out = Tensor::empty({input.size(0), weight.value().size(0)}, input.dtype(), input.device());
  multiply(input, weight.value().transposed(), terms, {out});
  if (!Tape::tracks(x, weight) && !(Tape::recording() && adapters.wanted())) return Variable(out);

  return Tape::record(out, [x, weight, adapters, terms, multiply](const Tensor& dout) {
    const ops::LoraBackward lora({dout}, adapters.values());
    if (adapters.wanted()) lora.weight_gradients({x.value()}, terms, adapters.destinations());
    if (const ops::Destination dx = x.gradient().destination(); dx.wanted()) {
      multiply(dout, weight.value(), lora.terms(), dx);
      lora.add_masked_terms(dx.tensor);
    }
    ops::matmul_into(dout.transposed(), x.value(), weight.gradient().destination());
  });
}

}  // namespace weft::nn
