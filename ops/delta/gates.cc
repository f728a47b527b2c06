#include "weft/ops/delta/gates.h"

#include <array>

#include "weft/dsl/gradient.h"
#include "weft/ops/check.h"
#include "weft/ops/delta/bands.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/kernel_math.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// The weights are [groups,n], and all else is [T,groups,n].
void delta_gates_kernel(const In& b, const In& a, const In& log_rate, const In& step_bias,
                        const Out& log_decay, const Out& beta, const RowTile& tile) {
  for (const auto [first, group] : tiles(a.size(0), tile.rows, a.size(1), 1).warps(tile.warps)) {
    const Tile rate = exp(log_rate[group].load({0}, {tile.columns}));
    const Tile step =
        a.select(1, group).load({first, 0}, tile.shape()) + step_bias[group].load({0}, {tile.columns});
    log_decay.select(1, group).store({first, 0}, -rate * softplus(step));
    beta.select(1, group).store({first, 0}, sigmoid(b.select(1, group).load({first, 0}, tile.shape())));
  }
}

/// `dweight_parts` is [2,bands,groups,n], for the log rate and the step's bias.
void delta_gates_backward_kernel(const In& dlog_decay, const In& dbeta, const In& b, const In& a,
                                 const In& log_rate, const In& step_bias, const Out& db, const Out& da,
                                 const Out& dweight_parts, const RowTile& tile) {
  for (const std::array<Scalar, 2> instance : grid(dweight_parts.size(1), a.size(1)).warps(tile.warps)) {
    const Scalar& band = instance[0];
    const Scalar& group = instance[1];
    const Tile rate = exp(log_rate[group].load({0}, {tile.columns}));
    const Tile bias = step_bias[group].load({0}, {tile.columns});
    Tile dlog_rate = zeros(tile.shape());
    Tile dbias = zeros(tile.shape());
    for (const Scalar first : band_tiles(band, a.size(0), tile)) {
      const auto load = [&](const In& view) { return view.select(1, group).load({first, 0}, tile.shape()); };
      const Tile step = load(a) + bias;
      const Tile dsoftplus = load(dlog_decay) * -rate;
      const Tile dstep = dsoftplus * sigmoid(step);
      const Tile logit = load(b);
      da.select(1, group).store({first, 0}, dstep);
      db.select(1, group).store({first, 0}, load(dbeta) * sigmoid(logit) * sigmoid(-logit));
      dlog_rate += dsoftplus * softplus(step);
      dbias += dstep;
    }
    dweight_parts[0][band].store({group, 0}, sum(dlog_rate, 0));
    dweight_parts[1][band].store({group, 0}, sum(dbias, 0));
  }
}

/// A function of the heads, their gates and the weight, whose padding is zero.
auto gated_norm_of(const Scalar& width, const Scalar& epsilon) {
  return [share = reciprocal(width.to(f32)), epsilon](const Tile& x, const Tile& gate, const Tile& weight) {
    return x * rsqrt(sum(x * x, 1) * share + epsilon) * weight * (gate * sigmoid(gate));
  };
}

/// The [T,d] of one head, in a view [T,groups,n,d].
template <class AnyView>
AnyView grouped_head(const AnyView& view, const Scalar& head) {
  return view.select(1, head / view.size(2)).select(1, head % view.size(2));
}

void gated_rms_norm_kernel(const In& x, const In& gate, const In& weight, const Scalar& epsilon,
                           const Out& out, const RowTile& tile) {
  const auto gated_norm = gated_norm_of(x.size(3), epsilon);
  for (const auto [first, head] : tiles(x.size(0), tile.rows, x.size(1) * x.size(2), 1).warps(tile.warps)) {
    grouped_head(out, head).store({first, 0},
                                  gated_norm(grouped_head(x, head).load({first, 0}, tile.shape()),
                                             grouped_head(gate, head).load({first, 0}, tile.shape()),
                                             weight.load({0}, {tile.columns})));
  }
}

/// `dweight_parts` is [bands,heads,d].
void gated_rms_norm_backward_kernel(const In& dout, const In& x, const In& gate, const In& weight,
                                    const Scalar& epsilon, const Out& dx, const Out& dgate,
                                    const Out& dweight_parts, const RowTile& tile) {
  const auto gated_norm = gated_norm_of(x.size(3), epsilon);
  for (const std::array<Scalar, 2> instance :
       grid(dweight_parts.size(0), dweight_parts.size(1)).warps(tile.warps)) {
    const Scalar& band = instance[0];
    const Scalar& head = instance[1];
    // As a whole tile, so that its gradient is summed over the rows only once, after the loop.
    const Tile gain = weight.load({0}, {tile.columns}).broadcast(tile.shape());
    Tile dweight = zeros(tile.shape());
    for (const Scalar first : band_tiles(band, x.size(0), tile)) {
      const auto load = [&](const In& view) {
        return grouped_head(view, head).load({first, 0}, tile.shape());
      };
      const auto [dvalues, dgates, dgain] = vjp(gated_norm, load(dout), load(x), load(gate), gain);
      grouped_head(dx, head).store({first, 0}, dvalues);
      grouped_head(dgate, head).store({first, 0}, dgates);
      dweight += dgain;
    }
    dweight_parts[band].store({head, 0}, sum(dweight, 0));
  }
}

/// Gives the weights as [groups,n].
DecayWeights check_gates(Check& check, const GateLogits& logits, const DecayWeights& weights) {
  const Tensor& b = logits.b;
  check.floats("b", b, {Check::kAny, Check::kAny, Check::kAny});
  check.tensor("a", logits.a, b.shape(), b.dtype());
  check.floats("log_rate", weights.log_rate, {b.size(1) * b.size(2)});
  check.floats("step_bias", weights.step_bias, weights.log_rate.shape());
  const Shape by_group{b.size(1), b.size(2)};
  return {weights.log_rate.reshape(by_group), weights.step_bias.reshape(by_group)};
}

void check_gated_norm(Check& check, const Tensor& x, const Tensor& gate, const Tensor& weight,
                      float epsilon) {
  check.floats("x", x, {Check::kAny, Check::kAny, Check::kAny, Check::kAny});
  check.tensor("gate", gate, x.shape(), x.dtype());
  check.floats("weight", weight, {x.size(3)});
  check.positive("epsilon", epsilon);
}

}  // namespace

DeltaGates delta_gates(const GateLogits& logits, const DecayWeights& weights) {
  Check check("delta_gates");
  const auto [log_rate, step_bias] = check_gates(check, logits, weights);
  const auto& [b, a] = logits;
  const Shape shape{b.size(0), log_rate.elements()};
  DeltaGates gates{Tensor::empty(shape, f32, b.device()), Tensor::empty(shape, f32, b.device())};
  launch(delta_gates_kernel, b, a, log_rate, step_bias, gates.log_decay.reshape(b.shape()),
         gates.beta.reshape(b.shape()), band_tile(b.device(), b.size(2), /*per_thread=*/4));
  return gates;
}

void delta_gates_backward(const DeltaGates& dgates, const GateLogits& logits, const DecayWeights& weights,
                          const GateLogits& dlogits, const Destination& dlog_rate,
                          const Destination& dstep_bias) {
  Check check("delta_gates_backward");
  const auto [log_rate, step_bias] = check_gates(check, logits, weights);
  const auto& [b, a] = logits;
  const int64_t heads = log_rate.elements();
  check.tensor("dlog_decay", dgates.log_decay, {b.size(0), heads}, f32);
  check.tensor("dbeta", dgates.beta, {b.size(0), heads}, f32);
  check.tensor("db", dlogits.b, b.shape(), b.dtype());
  check.tensor("da", dlogits.a, b.shape(), b.dtype());
  const int64_t bands = band_count(b.size(0));
  const Tensor parts = Tensor::empty({2, bands, b.size(1), b.size(2)}, f32, b.device());
  launch(delta_gates_backward_kernel, dgates.log_decay.reshape(b.shape()), dgates.beta.reshape(b.shape()), b,
         a, log_rate, step_bias, dlogits.b, dlogits.a, parts,
         band_tile(b.device(), b.size(2), /*per_thread=*/4));
  sum_leading(parts.select(0, 0).reshape({bands, heads}), dlog_rate);
  sum_leading(parts.select(0, 1).reshape({bands, heads}), dstep_bias);
}

Tensor gated_rms_norm(const Tensor& x, const Tensor& gate, const Tensor& weight, float epsilon) {
  Check check("gated_rms_norm");
  check_gated_norm(check, x, gate, weight, epsilon);
  Tensor out = Tensor::empty_like(x);
  launch(gated_rms_norm_kernel, x, gate, weight, epsilon, out,
         band_tile(x.device(), x.size(3), /*per_thread=*/16));
  return out;
}

Tensor gated_rms_norm_backward(const Tensor& dout, const Tensor& x, const Tensor& gate, const Tensor& weight,
                               float epsilon, const Tensor& dgate, const Destination& dweight) {
  Check check("gated_rms_norm_backward");
  check_gated_norm(check, x, gate, weight, epsilon);
  check.tensor("dout", dout, x.shape(), x.dtype());
  check.tensor("dgate", dgate, x.shape(), x.dtype());
  Tensor dx = Tensor::empty_like(x);
  const Tensor parts =
      Tensor::empty({band_count(x.size(0)), x.size(1) * x.size(2), x.size(3)}, f32, x.device());
  launch(gated_rms_norm_backward_kernel, dout, x, gate, weight, epsilon, dx, dgate, parts,
         band_tile(x.device(), x.size(3), /*per_thread=*/16));
  sum_leading(parts.reshape({parts.size(0) * parts.size(1), x.size(3)}), dweight);
  return dx;
}

}  // namespace weft::ops
