// The expert layer, on float and on quantized weights.
#include <absl/strings/str_cat.h>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/moe/expert_pipeline.h"
#include "weft/ops/quant/codec.h"
#include "weft/python/operators/built_in.h"
#include "weft/python/operators/formula.h"
#include "weft/python/operators/ungrouped_rows.h"

namespace weft::python {
namespace {

constexpr int64_t kChoices = 256;

/// out = values, but `fill` for each choice whose id names no expert.
void mask_choices_kernel(dsl::In ids, dsl::Scalar experts, dsl::In values, dsl::Out out, int fill) {
  for (dsl::Scalar first : dsl::tiles(ids.size(0), kChoices)) {
    const dsl::Tile id = ids.load({first}, {kChoices});
    out.store({first}, dsl::where((id >= 0) & (id < experts), values.load({first}, {kChoices}), fill));
  }
}

/// One call of the layer. The backward pass plans again, which takes a few small kernels.
///
/// Expert parallelism marks the choices of other ranks' experts with ids past the last. They are sorted into
/// one more group, which no GEMM visits, and whose rows no token reads.
class ExpertLayer {
 public:
  ExpertLayer(ops::Experts experts, int64_t count, const Tensor& x, const Tensor& ids, const Tensor& weights)
      : experts_(std::move(experts)), x_(x), weights_dtype_(weights.dtype()) {
    check_.floats("x", x, {ops::Check::kAny, ops::Check::kAny});
    check_.shape("ids", ids, {x.size(0), ops::Check::kAny});
    check_.floats("weights", weights, ids.shape());
    check_.positive("the number of experts", static_cast<double>(count));
    ids_ = ops::contiguous(as_indices("experts", "ids", ids));
    routing_ = ops::cast(weights, f32);
    plan_ = ops::plan_dispatch(ids_, count + 1);
    plan_.groups = ops::RowGroups(plan_.groups.offsets().slice(0, 0, count + 1), plan_.groups.rows());
    plan_.token_rows = without_skipped(plan_.token_rows, i32, -1);
    ops::check_experts(check_, experts_, x, plan_, routing_);
  }

  /// The output and the pre-activations.
  [[nodiscard]] std::array<Tensor, 2> forward() const {
    const auto [out, saved] = ops::run_experts(experts_, x_, plan_, routing_);
    clear_ungrouped_rows(saved.preactivations.front(), plan_.groups);
    return {out, saved.preactivations.front()};
  }

  /// The gradients of x and of the routing weights.
  std::array<Tensor, 2> backward(const Tensor& dout, const Tensor& preactivations, int64_t width,
                                 const ops::ExpertsDestinations& to, bool wants_routing) {
    check_.tensor("dout", dout, x_.shape(), x_.dtype());
    check_.tensor("preactivations", preactivations, {plan_.groups.rows(), width}, x_.dtype());
    const auto [dx, drouting] = ops::run_experts_backward(experts_, dout, x_, plan_, routing_,
                                                          {.preactivations = {preactivations}}, to);
    return {dx, wants_routing ? without_skipped(drouting, weights_dtype_, 0) : Tensor()};
  }

 private:
  [[nodiscard]] Tensor without_skipped(const Tensor& values, DType dtype, int fill) const {
    Tensor out = Tensor::empty(values.shape(), dtype, values.device());
    const Shape flat{values.elements()};
    launch(mask_choices_kernel, ids_.reshape(flat), plan_.groups.count(), values.reshape(flat),
           out.reshape(flat), fill);
    return out;
  }

  ops::Check check_{"experts"};
  ops::Experts experts_;
  Tensor x_;
  DType weights_dtype_;
  Tensor ids_;
  Tensor routing_;
  ops::DispatchPlan plan_;
};

/// How a module stores its float weights. Weft's own order is [E,N,K], with all gate rows before the up rows.
struct WeightLayout {
  bool transposed;
  bool interleaved;

  [[nodiscard]] Tensor matrix(const Tensor& stored) const {
    return transposed && stored.defined() ? stored.transposed() : stored;
  }

  /// Copies between the two orders of dimension 1, which is [2,I] in Weft and [I,2] when interleaved.
  static void reorder(const Tensor& from, const Tensor& to, bool into_pairs) {
    const auto split = [](const Tensor& tensor, bool pairs) {
      Shape shape = tensor.shape();
      shape[1] /= 2;
      shape.insert(shape.begin() + (pairs ? 2 : 1), 2);
      return pairs ? tensor.reshape(shape).transposed(1, 2) : tensor.reshape(shape);
    };
    ops::copy(split(from, !into_pairs), split(to, into_pairs));
  }

  /// Interleaved rows are copied in each pass, since tile loads need a dimension with a stride of 1 and a
  /// copy that was kept for backward would double the weights' memory.
  [[nodiscard]] Tensor in_halves(const Tensor& rows) const {
    if (!interleaved || !rows.defined()) return rows;
    Tensor halves = gradient_of(rows);
    reorder(rows, halves, /*into_pairs=*/false);
    return halves;
  }
};

/// Whatever the layout, `bias` has the gate's columns before those of up.
ExpertLayer float_layer(const Tensor& x, const Tensor& ids, const Tensor& weights, const Tensor& gate_up,
                        const Tensor& down, const Tensor& bias, const std::string& activation,
                        WeightLayout layout, bool fp8) {
  ops::Check check("experts");
  check.floats("gate_up", gate_up, Shape(3, ops::Check::kAny));
  check.floats("down", down, Shape(3, ops::Check::kAny));
  ops::Experts experts{.gate_up = {{layout.in_halves(layout.matrix(gate_up))}},
                       .down = {{layout.matrix(down)}},
                       .activation = activation_of(activation),
                       .fp8 = fp8,
                       .gate_up_bias = bias};
  return {std::move(experts), down.size(0), x, ids, weights};
}

std::array<Tensor, 2> experts(const Tensor& x, const Tensor& ids, const Tensor& weights,
                              const Tensor& gate_up, const Tensor& down, const Tensor& bias,
                              const std::string& activation, bool transposed, bool interleaved, bool fp8) {
  return float_layer(x, ids, weights, gate_up, down, bias, activation, {transposed, interleaved}, fp8)
      .forward();
}

std::array<Tensor, 5> experts_backward(const Tensor& dout, const Tensor& preactivations, const Tensor& x,
                                       const Tensor& ids, const Tensor& weights, const Tensor& gate_up,
                                       const Tensor& down, const Tensor& bias, const std::string& activation,
                                       bool transposed, bool interleaved, bool fp8, const Wanted& wanted) {
  const WeightLayout layout{transposed, interleaved};
  ExpertLayer layer = float_layer(x, ids, weights, gate_up, down, bias, activation, layout, fp8);
  const Tensor dgate_up = gradient_of(gate_up, wanted.at(2));
  const Tensor ddown = gradient_of(down, wanted.at(3));
  const Tensor dbias = gradient_of(bias, wanted.at(4));
  const Tensor dhalves = layout.matrix(interleaved ? gradient_of(dgate_up) : dgate_up);
  const auto [dx, dweights] = layer.backward(dout, preactivations, layout.matrix(gate_up).size(1),
                                             {.gate_up = {.weights = {{dhalves}}},
                                              .down = {.weights = {{layout.matrix(ddown)}}},
                                              .wants_input = wanted.at(0),
                                              .gate_up_bias = {dbias}},
                                             wanted.at(1));
  if (interleaved && dgate_up.defined()) WeightLayout::reorder(dhalves, layout.matrix(dgate_up), true);
  return {dx, dweights, dgate_up, ddown, dbias};
}

ops::Scheme scheme_named(const std::string& name) {
  for (const ops::Scheme scheme : {ops::Scheme::nf4, ops::Scheme::awq}) {
    if (ops::scheme_name(scheme) == name) return scheme;
  }
  throw ValueError("the scheme is '" + name + "', needs to be nf4 or awq");
}

/// `tensors` are the codes, the scales and any zeros. `sizes` are E, N, K and the block.
ops::PackedWeights packed(const std::vector<Tensor>& tensors, const Shape& sizes, const std::string& scheme) {
  if (tensors.size() < 2 || tensors.size() > 3 || sizes.size() != 4) {
    throw ValueError(absl::StrCat("quantized weights have ", tensors.size(), " tensors and ", sizes.size(),
                                  " sizes, and need 2 or 3 tensors and 4 sizes"));
  }
  return {.scheme = scheme_named(scheme),
          .shape = {sizes[0], sizes[1], sizes[2]},
          .block = sizes[3],
          .codes = tensors[0],
          .scales = tensors[1],
          .zeros = tensors.size() > 2 ? tensors[2] : Tensor()};
}

std::array<Tensor, 3> quantize(const Tensor& weights, const std::string& scheme, int64_t block) {
  const ops::PackedWeights result = scheme_named(scheme) == ops::Scheme::nf4
                                        ? ops::encode_nf4(weights, block)
                                        : ops::encode_awq(weights, block);
  return {result.codes, result.scales, result.zeros};
}

Tensor dequantize(const std::vector<Tensor>& tensors, const Shape& sizes, const std::string& scheme) {
  return ops::decode(packed(tensors, sizes, scheme), f32);
}

ExpertLayer quantized_layer(const Tensor& x, const Tensor& ids, const Tensor& weights,
                            const ops::PackedWeights& gate_up, const ops::PackedWeights& down,
                            const Tensor& bias, const std::string& activation) {
  ops::Experts experts{.gate_up = {{ops::PackedProjection{gate_up}}},
                       .down = {{ops::PackedProjection{down}}},
                       .activation = activation_of(activation),
                       .gate_up_bias = bias};
  return {std::move(experts), down.experts(), x, ids, weights};
}

std::array<Tensor, 2> quantized_experts(const Tensor& x, const Tensor& ids, const Tensor& weights,
                                        const std::vector<Tensor>& gate_up, const Shape& gate_up_sizes,
                                        const std::vector<Tensor>& down, const Shape& down_sizes,
                                        const std::string& scheme, const Tensor& bias,
                                        const std::string& activation) {
  return quantized_layer(x, ids, weights, packed(gate_up, gate_up_sizes, scheme),
                         packed(down, down_sizes, scheme), bias, activation)
      .forward();
}

std::array<Tensor, 3> quantized_experts_backward(const Tensor& dout, const Tensor& preactivations,
                                                 const Tensor& x, const Tensor& ids, const Tensor& weights,
                                                 const std::vector<Tensor>& gate_up,
                                                 const Shape& gate_up_sizes, const std::vector<Tensor>& down,
                                                 const Shape& down_sizes, const std::string& scheme,
                                                 const Tensor& bias, const std::string& activation,
                                                 const Wanted& wanted) {
  const ops::PackedWeights first = packed(gate_up, gate_up_sizes, scheme);
  const Tensor dbias = gradient_of(bias, wanted.at(2));
  const auto [dx, dweights] =
      quantized_layer(x, ids, weights, first, packed(down, down_sizes, scheme), bias, activation)
          .backward(dout, preactivations, first.outputs(),
                    {.wants_input = wanted.at(0), .gate_up_bias = {dbias}}, wanted.at(1));
  return {dx, dweights, dbias};
}

}  // namespace

void add_experts(Operators& operators) {
  operators.add("experts", experts, experts_backward);
  operators.add("quantized_experts", quantized_experts, quantized_experts_backward);
  operators.add("quantize", quantize);
  operators.add("dequantize", dequantize);
}

}  // namespace weft::python
