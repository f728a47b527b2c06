#include "weft/ops/moe/expert_pipeline.h"

#include <optional>
#include <string_view>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/activate.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/fp8/gemm.h"
#include "weft/ops/moe/dispatch.h"
#include "weft/ops/quant/check_packed.h"
#include "weft/ops/quant/packed_gemm.h"

namespace weft::ops {
namespace {

const Shape& shape_of(const ExpertMatrix& matrix) {
  const auto* floats = std::get_if<Tensor>(&matrix);
  return floats != nullptr ? floats->shape() : std::get<PackedProjection>(matrix).weights.shape;
}

void check_matrix(Check& check, std::string_view name, const ExpertMatrix& matrix, const Shape& shape,
                  DType dtype) {
  if (const auto* floats = std::get_if<Tensor>(&matrix)) return check.tensor(name, *floats, shape, dtype);
  const PackedWeights& packed = std::get<PackedProjection>(matrix).weights;
  check_packed(check, name, packed);
  check.shape(name, Tensor::unbacked(packed.shape, dtype, packed.codes.device()), shape);
}

/// The matrix, if the tensor cores can take it with no decoding: floats, or FP8 in a layer that multiplies in
/// FP8.
std::optional<Fp8Weights> direct_weights(const ExpertMatrix& matrix, const Experts& experts) {
  const auto* packed = std::get_if<PackedProjection>(&matrix);
  if (packed == nullptr) return Fp8Weights{std::get<Tensor>(matrix)};
  const PackedWeights& weights = packed->weights;
  // Gate and up must not share a block.
  const bool suits = weights.scheme == Scheme::fp8 && weights.block == kFp8Block &&
                     shape_of(experts.down.weights.front())[2] % kFp8Block == 0;
  return experts.fp8 && suits ? std::optional<Fp8Weights>({weights.codes, weights.scales}) : std::nullopt;
}

/// The same for a projection that is one matrix.
std::optional<Fp8Weights> direct_weights(const ExpertProjection& projection, const Experts& experts) {
  return projection.weights.size() == 1 ? direct_weights(projection.weights.front(), experts) : std::nullopt;
}

/// rows·matrixᵀ in the forward pass and rows·matrix in the backward pass, with the terms.
Tensor expert_gemm(Pass pass, const GemmRows& rows, const ExpertMatrix& matrix, const LowRankTerms& terms,
                   const Experts& experts, DType dtype) {
  const std::optional<Fp8Weights> direct = direct_weights(matrix, experts);
  if (!direct) {
    const auto& [weights, decoding] = std::get<PackedProjection>(matrix);
    return packed_matmul(pass, rows, weights, terms, decoding);
  }
  const Fp8Weights by_output = pass == Pass::forward ? *direct : direct->transposed();
  if (!experts.fp8) return grouped_matmul(rows, by_output.codes.transposed(), terms, experts.strategy);
  Tensor y = Tensor::empty({rows.count(), by_output.codes.size(1)}, dtype, rows.matrix.device());
  matmul_in_fp8(rows, by_output, terms, {y});
  return y;
}

/// Part `index` of `count` equal parts of a matrix's columns.
Tensor column_part(const Tensor& matrix, int64_t index, int64_t count) {
  const int64_t width = matrix.size(1) / count;
  return matrix.slice(1, index * width, (index + 1) * width);
}

/// A bias [E,n] is a low-rank term whose thin operand is all ones.
LowRankTerm bias_term(const GemmRows& rows, const Destination& bias) {
  const Tensor ones = Tensor::empty({rows.count(), kRankStep}, rows.matrix.dtype(), rows.matrix.device());
  fill(ones, 1);
  return {.thin = ones, .factor = bias.tensor.unsqueeze(1), .accumulate = bias.accumulate};
}

void weigh_rows_kernel(dsl::In rows, dsl::In choices, dsl::In weights, dsl::Out out) {
  constexpr int64_t kRows = 128;
  constexpr int64_t kColumns = 16;
  for (auto [m, n] : dsl::tiles(rows.size(0), kRows, rows.size(1), kColumns)) {
    const dsl::Tile weight = weights.at({choices.load({m}, {kRows}, -1)}).column();
    out.store({m, n}, rows.load({m, n}, {kRows, kColumns}) * weight);
  }
}

/// A row's gradient is its token's times its routing weight. That weight goes into the other operand of each
/// weight gradient, which for an adapter's B is the thin one.
LowRankTerms weighted_terms(LowRankTerms terms, const RowWeights& routing) {
  if (!routing.weights.defined()) return terms;
  for (LowRankTerm& term : terms) {
    const Tensor thin = std::exchange(term.thin, Tensor::empty_like(term.thin));
    launch(weigh_rows_kernel, thin, routing.choices, routing.weights, term.thin);
  }
  return terms;
}

void weight_gradient(const GemmRows& left, const Tensor& right, const Destination& out,
                     const Experts& experts, const ExpertsDestinations& to) {
  const auto work = [=, strategy = experts.strategy] {
    grouped_outer_product(left.matrix, right, left.groups, out, left.sources, strategy);
  };
  if (to.deferred == nullptr) return work();
  to.deferred->emplace_back(work);
}

/// The gradients of the pre-activations and the routing weights. Writes those of `down` and its adapters.
ActivationGradients down_backward(const Experts& experts, const GemmRows& dout, const RowWeights& routing,
                                  const SavedByExperts& saved, const ExpertsDestinations& all) {
  const ProjectionDestinations& to = all.down;
  const ExpertMatrix& down = experts.down.weights.front();
  const Shape shape{dout.count(), experts.activation.inputs(), shape_of(down)[2]};
  const auto allocate = [&](const Shape& sizes, DType dtype) {
    return Tensor::empty(sizes, dtype, dout.matrix.device());
  };
  const LoraBackward lora(dout, experts.down.adapters);
  const bool routed = routing.weights.defined();
  const std::optional<Fp8Weights> direct = direct_weights(down, experts);
  const bool fused = direct && saved.preactivations.size() == 1 && routed && !lora.has_dropout();
  const bool wants_weights = !to.weights.empty() && to.weights.front().wanted();

  ActivationGradients gradients{allocate(shape, dout.matrix.dtype())};
  if (wants_weights || !to.adapters.empty())
    gradients.weighted = allocate({shape[0], shape[2]}, dout.matrix.dtype());
  if (routed) gradients.routing = routing.empty_gradient(1).select(0, 0);
  if (fused) {
    gradients.quantized = gemm_and_activation_backward(
        experts.fp8 ? in_fp8(dout) : dout, direct.value(), lora.terms(),
        saved.preactivations.front().reshape(shape), routing, experts.activation, gradients);
  } else {
    const Tensor dactivations =
        expert_gemm(Pass::backward, dout, down, lora.terms(), experts, dout.matrix.dtype());
    lora.add_masked_terms(dactivations);
    activation_backward(dactivations, saved.inputs_of(experts.activation), routing, experts.activation,
                        gradients);
  }

  const Tensor weighted = std::exchange(gradients.weighted, {});
  if (!to.adapters.empty())
    lora.weight_gradients({weighted, dout.groups}, weighted_terms(saved.down_terms, routing), to.adapters);
  if (wants_weights) weight_gradient(dout, weighted, to.weights.front(), experts, all);
  return gradients;
}

/// The rows' gradient, if it is wanted. Writes those of `gate_up` and its adapters.
Tensor gate_up_backward(const Experts& experts, const ActivationGradients& from, const GemmRows& x,
                        const SavedByExperts& saved, const ExpertsDestinations& to) {
  const Shape& shape = from.preactivations.shape();
  const Tensor dh = from.preactivations.reshape({shape[0], shape[1] * shape[2]});
  const std::vector<ExpertMatrix>& weights = experts.gate_up.weights;
  const auto part = [&](int64_t i) { return column_part(dh, i, std::ssize(weights)); };
  const LoraBackward lora({dh, x.groups}, experts.gate_up.adapters);
  if (!to.gate_up.adapters.empty()) lora.weight_gradients(x, saved.gate_up_terms, to.gate_up.adapters);
  if (to.gate_up_bias.wanted())
    factor_gradients({dh, x.groups}, {bias_term({dh, x.groups}, to.gate_up_bias)});
  for (int64_t i = 0; i < std::ssize(to.gate_up.weights); ++i) {
    const auto& [gradient, accumulate] = to.gate_up.weights[i];
    if (!gradient.defined()) continue;
    weight_gradient(x, part(i), {gradient.transposed(), accumulate}, experts, to);
  }
  if (!to.wants_input) return {};

  const auto& [codes, scales] = from.quantized;
  const GemmRows first = codes.defined() && direct_weights(experts.gate_up, experts)
                             ? GemmRows{codes, x.groups, {}, scales}
                             : GemmRows{part(0), x.groups};
  Tensor drows = expert_gemm(Pass::backward, first, weights[0], lora.terms(), experts, dh.dtype());
  if (weights.size() > 1) {
    add_into(expert_gemm(Pass::backward, {part(1), x.groups}, weights[1], {}, experts, dh.dtype()),
             {drows, /*accumulate=*/true});
  }
  lora.add_masked_terms(drows);
  return drows;
}

}  // namespace

std::vector<Tensor> SavedByExperts::inputs_of(const Activation& activation) const {
  if (std::ssize(preactivations) == activation.inputs()) return preactivations;
  return {column_part(preactivations.front(), 0, 2), column_part(preactivations.front(), 1, 2)};
}

void check_experts(Check& check, const Experts& experts, const Tensor& x, const DispatchPlan& plan,
                   const Tensor& routing) {
  check.floats("x", x, {Check::kAny, Check::kAny});
  check.tensor("the plan's token_rows", plan.token_rows, {x.size(0), Check::kAny}, i32);
  check.tensor("routing", routing, plan.token_rows.shape(), f32);
  const int64_t count = plan.groups.count();
  const ExpertMatrix& down = experts.down.weights.front();
  check_matrix(check, "down", down, {count, x.size(1), Check::kAny}, x.dtype());
  check_adapters(check, experts.down.adapters, shape_of(down));

  const int64_t inner = shape_of(down)[2];
  const Shape whole{count, experts.activation.inputs() * inner, x.size(1)};
  const std::vector<ExpertMatrix>& gate_up = experts.gate_up.weights;
  if (gate_up.size() == 1) {
    check_matrix(check, "gate_up", gate_up[0], whole, x.dtype());
  } else {
    if (experts.activation.inputs() == 1)
      throw ValueError(check.message("there is a gate, but the activation takes none"));
    check_matrix(check, "gate", gate_up[0], {count, inner, x.size(1)}, x.dtype());
    check_matrix(check, "up", gate_up[1], {count, inner, x.size(1)}, x.dtype());
  }
  if (experts.gate_up_bias.defined()) check.floats("gate_up_bias", experts.gate_up_bias, {count, whole[1]});
  check_adapters(check, experts.gate_up.adapters, whole);
  for (const Lora& adapter : experts.gate_up.adapters) {
    if (inner == 0 || adapter.first_output % inner != 0 || adapter.b.size(1) % inner != 0)
      throw ShapeError(
          check.message("an adapter of gate_up needs to cover all of the gate, of up, or of both"));
  }
}

ExpertsResult run_expert_rows(const Experts& experts, const GemmRows& x) {
  SavedByExperts saved{.gate_up_terms = lora_forward(x, experts.gate_up.adapters)};
  LowRankTerms terms = saved.gate_up_terms;
  if (experts.gate_up_bias.defined())
    terms.push_back(bias_term(x, {cast(experts.gate_up_bias, x.matrix.dtype())}));
  GemmRows activations{.groups = x.groups};
  if (const auto gate_up = direct_weights(experts.gate_up, experts); gate_up && x.sources.defined()) {
    // An adapter reads the activations as floats.
    const bool down_takes_fp8 = direct_weights(experts.down, experts) && experts.down.adapters.empty();
    const Fp8Use fp8 = down_takes_fp8 ? Fp8Use::gemm_and_result : Fp8Use::gemm;
    const Activated result =
        gemm_and_activate(x, *gate_up, terms, experts.activation, experts.fp8 ? fp8 : Fp8Use::none);
    saved.preactivations = {result.preactivations};
    activations = result.activations;
  } else {
    for (const ExpertMatrix& matrix : experts.gate_up.weights) {
      const int64_t first = std::ssize(saved.preactivations) * shape_of(matrix)[1];
      saved.preactivations.push_back(
          expert_gemm(Pass::forward, x, matrix, from_column(terms, first), experts, x.matrix.dtype()));
    }
    activations.matrix = activate(experts.activation, saved.inputs_of(experts.activation));
  }
  saved.down_terms = lora_forward(activations, experts.down.adapters);
  return {expert_gemm(Pass::forward, activations, experts.down.weights.front(), saved.down_terms, experts,
                      x.matrix.dtype()),
          saved};
}

FusedExpertsGradients run_expert_rows_backward(const Experts& experts, const GemmRows& dout,
                                               const GemmRows& x, const RowWeights& routing,
                                               const SavedByExperts& saved, const ExpertsDestinations& to) {
  const ActivationGradients gradients = down_backward(experts, dout, routing, saved, to);
  return {gate_up_backward(experts, gradients, x, saved, to), gradients.routing};
}

ExpertsResult run_experts(const Experts& experts, const Tensor& x, const DispatchPlan& plan,
                          const Tensor& routing) {
  ExpertsResult result = run_expert_rows(experts, {x, plan.groups, plan.row_tokens});
  result.out = combine(result.out, plan, routing);
  return result;
}

FusedExpertsGradients run_experts_backward(const Experts& experts, const Tensor& dout, const Tensor& x,
                                           const DispatchPlan& plan, const Tensor& routing,
                                           const SavedByExperts& saved, const ExpertsDestinations& to) {
  const auto [drows, dweights] = run_expert_rows_backward(
      experts, {dout, plan.groups, plan.row_tokens}, {x, plan.groups, plan.row_tokens},
      {plan.row_choices, contiguous(routing).reshape({routing.elements()}),
       /*has_gaps=*/to.deferred != nullptr},
      saved, to);
  const Tensor drouting = dweights.reshape(routing.shape());
  // A bias of `down` is in the experts' output too, which the routing weights multiply.
  const auto* packed = std::get_if<PackedProjection>(&experts.down.weights.front());
  if (packed != nullptr && packed->weights.bias.defined()) {
    const Tensor biases = embedding(cast(packed->weights.bias, dout.dtype()), plan.row_experts);
    add_into(combine_backward(dout, biases, plan, routing, {.y = false}, CombineStrategy::plane).weights,
             {drouting, /*accumulate=*/true});
  }
  return {to.wants_input ? dispatch_backward(drows, plan) : Tensor(), drouting};
}

}  // namespace weft::ops
